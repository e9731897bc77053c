"""What permission modes add for Atomic. Real pi stands in, with an extension for the commands and tools."""

import pytest

from acptree.conformance.model import Call
from acptree.runtimes.atomic.translate import AtomicTool
from tests.runtimes.atomic.rig import AtomicRig
from tests.runtimes.pi.test_approvals import asked, chose

STAND_INS = """
    const note = (text) => process.getBuiltinModule("fs").appendFileSync("started", `${text.split("\\n")[0]}\\n`);
    for (const name of ["workflow", "run", "run-chain"])
        pi.registerCommand(name, { handler: async (text) => note(text) });
    for (const name of ["workflow", "subagent"])
        pi.registerTool({ name, label: name, description: name, parameters: { type: "object" },
            execute: async (_, input) => (note(input.action ?? name), { content: [] }) });"""


def test_starting_a_workflow_or_a_subagent_asks_and_plan_refuses_it(lab, version):
    lab.extension(STAND_INS)
    calls = [Call("workflow", {"action": "list"}), Call("workflow", {"action": "run"}), Call("subagent")]
    lab.script["go"] = [calls, "done"]
    link = {"type": "resource_link", "uri": "file:///a", "name": "a"}
    starts = ["/workflow build", "/workflow resume 1", "/run scout", [{"type": "text", "text": " /workflow b "}, link]]
    starts.append("/run-chain review -- all")
    editor = AtomicRig(lab).editor("--permission=plan", version=version)
    editor.answer = lambda _: chose("reject")
    thread = editor.new()
    for questions in (0, 7):
        assert [thread.say(prompt).error.data["errorType"] for prompt in starts] == ["notAllowed"] * 5
        thread.say("go")
        assert len(editor.questions) == questions
        thread.choose("mode", "accept-edits")
    assert all("without asking" in call["content"][-1]["content"]["text"] for call in asked(editor))

    editor.answer = None
    turn = thread.start("/workflow never")
    editor.question(7)
    thread.cancel()
    assert turn.end().stop == "cancelled"
    editor.answer = lambda _: chose("allow_once")
    assert [thread.say(prompt).stop for prompt in ("/workflow status", "/workflow build")] == ["end_turn"] * 2
    assert (lab.project / "started").read_text().splitlines() == ["list", "list", "status", "build --no-picker"]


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
    assert (editor.questions, (lab.project / "ran").exists()) == ([], False)


def test_an_atomic_without_the_gate_opens_no_guarded_thread(fake):
    assert fake.editor("--permission=ask").open("session/new").refusal().data["errorType"] == "gateMissing"


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("[a.txt#B6C1]\nreplace 2..2:\n+[x]\n[../b#0000]\n", ["a.txt", "../b"]),
        ("[a.txt#B6C1]\nreplace 2..2:\n+x\n [../b]\n", []),
    ],
)
def test_an_edit_names_all_its_files_or_none(script, files):
    assert AtomicTool("1", "edit", "/project", {"input": script}).written() == files
