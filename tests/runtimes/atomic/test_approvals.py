"""What permission modes add for Atomic. Real pi stands in, with an extension for the commands and tools."""

import pytest

from acptree.conformance.model import Call
from acptree.runtimes.atomic.hashline import tag_of
from acptree.runtimes.atomic.tools import AtomicTool
from acptree.runtimes.pi_rpc.launch import HOOK
from tests.actors.mcp_bridge.test_bridge import stdio, until_offered
from tests.runtimes.pi.test_approvals import asked, chose, embedded_pi
from tests.support.fakes.atomic.rig import AtomicRig
from tests.support.lab import NODE, PI, assert_gone

STAND_INS = """
    const note = (text) => process.getBuiltinModule("fs").appendFileSync("started", `${text.split("\\n")[0]}\\n`);
    for (const name of ["workflow", "run", "run-chain"])
        pi.registerCommand(name, { handler: async (text) => note(text) });
    for (const name of ["workflow", "subagent", "todo"])
        pi.registerTool({ name, label: name, description: name, parameters: { type: "object" },
            execute: async (_, input) => (note(input.action ?? name), { content: [] }) });"""

# As in Atomic 0.9.15, both are further sessions in the process. A stage loads our extension, and a subagent does not.
SESSIONS = f"""
    const start = (additionalExtensionPaths) => async (text, ctx) => {{
        const sdk = await import("{PI.resolve().with_name("index.js").as_uri()}");
        const [cwd, prompt] = text.split(" ");
        const where = {{ cwd: process.getBuiltinModule("path").resolve(cwd), agentDir: sdk.getAgentDir() }};
        const extensions = {{ noExtensions: true, additionalExtensionPaths }};
        const resourceLoader = new sdk.DefaultResourceLoader({{ ...where, ...extensions }});
        await resourceLoader.reload();
        const sessionManager = sdk.SessionManager.inMemory(where.cwd);
        const {{ session }} = await sdk.createAgentSession({{ ...where, resourceLoader, sessionManager }});
        globalThis.child = session;
        await session.prompt(prompt);
    }};
    pi.registerCommand("stage", {{ handler: start(["{HOOK}"]) }});
    pi.registerCommand("run", {{ handler: start([]) }});
    pi.events.on("subagent:slash:cancel", () => globalThis.child.abort());
    pi.registerCommand("parallel", {{ handler: (text, ctx) => {{
        pi.events.emit("subagent:slash:started", {{ requestId: "1" }});
        return start([])(text, ctx);
    }} }});
    process.getBuiltinModule("fs").watch(".", (_, name) => name === "stop" && globalThis.child.abort()).unref();"""


@pytest.mark.full
def test_stages_and_subagents_ask_in_the_thread_and_use_its_servers(lab, version):
    lab.extension(SESSIONS)
    lab.write(lab.project / "a.txt", "one")
    (lab.folder / "worktree").mkdir()
    lab.script["WHO"] = [[Call("mcp__srv__whoami")], "done"]
    lab.script["WORK"] = [[Call("read", {"path": "a.txt"})], [Call("bash", {"command": "echo x | tee -a ran"})], "done"]
    lab.script["WRITE"] = [[Call("write", {"path": "a.txt", "content": "two"})], "done"]
    editor = AtomicRig(lab).editor(version=version)
    thread = editor.new(mcpServers=[{**stdio("srv"), **({"type": "stdio"} if version == 2 else {})}])
    until_offered(lab, thread, "srv__whoami")
    thread.say("/stage . WHO")
    assert lab.model.requests[-1].results[-1].text.isdecimal()

    thread.choose("mode", "accept-edits")
    for command in ("/stage", "/run"):
        editor.answer = lambda _: chose("allow_once")
        [card] = thread.say(f"{command} . WORK").updates.tools
        assert card["status"] == "completed"
        assert card["output"] == "x\n"
        assert card["exit_code"] == 0
        editor.answer = lambda _: chose("reject")
        assert [card["status"] for card in thread.say(f"{command} . WORK").updates.tools] == ["failed"]
    assert (lab.project / "ran").read_text() == "x\nx\n"
    assert len(editor.questions) == 4

    thread.say("/run . WRITE")
    thread.say("/run ../worktree WRITE")
    assert (lab.project / "a.txt").read_text() == "two"
    assert list((lab.folder / "worktree").iterdir()) == []
    assert "worktree" in asked(editor)[4]["content"][-1]["content"]["text"]

    editor.answer = None
    turn = thread.start("/run . WORK")
    editor.question(5)
    (lab.project / "stop").touch()
    assert turn.end().stop == "end_turn"
    thread.wait(lambda updates: updates.tools[-1]["status"] in ("cancelled", "failed"), "the question to be withdrawn")


def test_a_cancel_ends_the_subagents_of_a_command_and_spares_atomic(lab):
    lab.extension(SESSIONS)
    lab.script["SLEEP"] = [[Call("bash", {"command": "echo $$ > pid; sleep 600"})], "done"]
    editor = AtomicRig(lab).editor()
    thread = editor.new()
    engines = lab.engines(editor)
    turn = thread.start("/parallel . SLEEP")
    job = lab.process_in("pid")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert_gone([job])
    assert thread.say("hello").text == "ok"
    assert lab.engines(editor) == engines


def test_queries_run_unasked_and_plan_starts_no_workflow_or_subagent(lab):
    lab.extension(STAND_INS)
    queries = [("workflow", "get"), ("workflow", "stages"), ("subagent", "list"), ("todo", "list")]
    changes = [("workflow", "run"), ("subagent", "delete"), ("todo", "create")]
    lab.script["go"] = [*([Call(name, {"action": action})] for name, action in queries + changes), "done"]
    link = {"type": "resource_link", "uri": "file:///a", "name": "a"}
    starts = ["/workflow build", "/workflow resume 1", "/run scout", [{"type": "text", "text": " /workflow b "}, link]]
    starts.append("/run-chain review -- all")
    editor = AtomicRig(lab).editor("--permission=plan")
    editor.answer = lambda _: chose("reject")
    thread = editor.new()
    assert [thread.say(prompt).error.data["errorType"] for prompt in starts] == ["notAllowed"] * 5
    thread.say("go")
    thread.choose("mode", "ask")
    thread.say("go")
    assert [thread.say(prompt).stop for prompt in ("/workflow status", "/workflow build")] == ["end_turn"] * 2
    assert [call["title"] for call in asked(editor)] == list(map(" ".join, changes))
    started = (lab.project / "started").read_text().splitlines()
    assert started == [*(action for _, action in queries * 2), "status", "build --no-picker"]


def test_subagents_that_the_gate_cannot_reach_do_not_start(lab):
    lab.extension(STAND_INS)
    lab.script["go"] = [[Call("subagent")], "done"]
    editor = AtomicRig(lab).editor("--permission=ask", env={"ATOMIC_ACP_ATOMIC_COMMAND": str(embedded_pi(lab))})
    thread = editor.new()
    assert thread.say("/run scout").error.data["errorType"] == "gateMissing"
    assert thread.say("go").updates.tools[0]["status"] == "failed"
    assert not (lab.project / "started").exists()


def test_the_gate_reaches_the_subagents_of_an_atomic_that_is_one_compiled_file(lab):
    lab.extension(SESSIONS)
    lab.script["WORK"] = [[Call("bash", {"command": "touch ran"})], "done"]
    program = lab.write(lab.folder / "compiled", f'#!/bin/sh\nexec "{NODE}" "{embedded_pi(lab)}" "$@"\n')
    program.chmod(0o755)
    editor = AtomicRig(lab).editor("--permission=ask", f"--command={program}")
    editor.answer = lambda _: chose("reject")
    editor.new().say("/run . WORK")
    assert [call["title"] for call in asked(editor)] == ["touch ran"]
    assert not (lab.project / "ran").exists()


def test_reading_the_web_and_writing_into_a_database_ask(lab):
    lab.write(lab.project / "a.txt", "contents")
    (lab.project / "app.db").symlink_to(lab.write(lab.folder / "shared.db", ""))
    address = f"{lab.model.url}/page"
    reads = [Call("read", {"path": path}) for path in ("a.txt", address)]
    lab.script["go"] = [reads, [Call("write", {"path": path, "content": ""}) for path in ("b", "app.db:users:1")], "ok"]
    editor = AtomicRig(lab).editor("--permission=accept-edits")
    editor.answer = lambda _: chose("reject")
    statuses = [call["status"] for call in editor.new().say("go").updates.tools]
    assert [call["title"] for call in asked(editor)] == [f"read {address}", "write app.db:users:1"]
    assert statuses == ["completed", "failed"] * 2


def test_headless_refuses_instead_of_asking(lab):
    lab.script["go"] = [[Call("bash", {"command": "touch ran"})], "done"]
    editor = AtomicRig(lab).editor("--permission=ask", "--headless")
    assert editor.new().say("go").updates.tools[0]["status"] == "failed"
    assert editor.questions == []
    assert not (lab.project / "ran").exists()


def test_an_atomic_without_the_gate_opens_no_guarded_thread(fake):
    assert fake.editor("--permission=ask").open("session/new").refusal().data["errorType"] == "gateMissing"


def edit(script):
    return AtomicTool("1", "edit", "/project", {"input": script})


def test_an_edit_whose_header_atomic_would_read_differently_names_no_sure_file():
    noisy = ["*../a", "***../a", '"../a"', "'../a'", " ../a", "../a ", "Update File:../a", "*** add_to : ../a"]
    for header in [*noisy, "\ufeff../a", "\u00a0../a", '"*../a"']:
        tool = edit(f"[{header}#B6C1]\nreplace 1..1:\n+x\n")
        assert (tool.written(), tool.paths()) == ([], ["/a"]), header
    assert edit("[a#B6C1]\nreplace 2..2:\n+x\n [../b]\n").written() == []
    assert edit("[a#B6C1]\nreplace 2..2:\n+x\n[../b#0000] x\n").written() == []
    assert edit("[/real/@.git/config#B6C1]\n").written() == []
    assert edit("\ufeff[../a#B6C1]\r\nreplace 2..2:\n+[x]\n[b#0000]\n").written() == ["../a", "b"]
    assert edit("[/project/~/a#B6C1]\n").written() == ["/project/~/a", "~/a"]


def test_the_request_for_an_edit_shows_a_diff_unless_only_atomic_can_know_it():
    def preview(text, steps, tag=None):
        [shown] = edit(f"[a#{tag or tag_of(text)}]\n{steps}\n").preview({"/project/a": text})
        return shown if isinstance(shown, str) else shown.new

    # Tags that Atomic 0.9.15 gave these texts.
    assert [tag_of("A\nbeta\n"), tag_of("".join(f"l{number}\n" for number in range(30)))] == ["86CA", "DD3C"]
    assert preview("a\nb\nc\n", "delete 3\ninsert head:\n+0\nreplace 1..2:\n++x\n+") == "0\n+x\n\n"
    assert preview("a\r\nb", "insert tail:\n+c\ninsert before 2:\n+x") == "a\r\nx\r\nb\r\nc"
    for steps in ("replace block 1:\n+x", "delete 1..999999999", "delete 1\ndelete 1"):
        assert steps in preview("a\n", steps)
    assert "delete 1" in preview("a\n", "delete 1", tag="0000")
