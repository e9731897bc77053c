"""`acptree mcp`, with a puppet for an agent."""

import json
import subprocess
import sys

import psutil
import pytest
from mcp import Client, StdioServerParameters, types

from tests.support.editor import Editor, Stdio
from tests.support.lab import ACPTREE, FAKES, alive, assert_gone, eventually

PUPPET = {"command": sys.executable, "args": ["-S", str(FAKES / "acp_agent.py")]}
FACTS = ["facts", None]
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
DIFF = {"type": "diff", "path": "/p/a", "oldText": "old\n", "newText": "new\n"}
ASK = [
    "session/request_permission",
    {"toolCall": {"toolCallId": "t", "title": "Edit a", "content": [DIFF]}, "options": OPTIONS},
]


class McpClient(Editor):
    def __init__(self, lab, env=None, forms=False, through=(), **agents):
        env = {**lab.env, "PI_ACP_EXTRA_AGENTS": json.dumps({"puppet": PUPPET, **agents}), **(env or {})}
        super().__init__(Stdio([*through, ACPTREE, "mcp"], env, lab.project, lab.log), lab.project)
        self.problems = lambda: self.faults  # It speaks MCP, which the ACP schema knows nothing of.
        lab.editors.append(self)
        capabilities = {"elicitation": {}} if forms else {}
        self.request("initialize", protocolVersion="2025-06-18", capabilities=capabilities).result()

    def start(self, *steps, tool="puppet", **arguments):
        return self.request("tools/call", name=tool, arguments={"prompt": json.dumps(steps), **arguments})

    def do(self, *steps, **options):
        result = self.start(*steps, **options).result()
        assert not result["isError"], result
        told = result["structuredContent"]
        self.session = told["session"]
        (outcomes, *self.notes) = told["text"].split("\n\n")
        return json.loads(outcomes)

    def failure(self, *steps, **options):
        result = self.start(*steps, **options).result()
        assert result["isError"]
        return result["content"][0]["text"]


async def test_the_official_client_lists_calls_follows_and_is_asked(lab):
    asked = []
    progress = []

    async def decide(context, params):
        asked.append(params.message)
        return types.ElicitResult(action="accept", content={"choice": "2. allow_once"})

    async def follow(count, total, message):
        progress.append(message)

    env = {**lab.env, "PI_ACP_EXTRA_AGENTS": json.dumps({"puppet": {**PUPPET, "description": "Pulls strings."}})}
    server = StdioServerParameters(command=str(ACPTREE), args=["mcp"], env=env, cwd=lab.project)
    async with Client(server, elicitation_callback=decide) as client:
        tools = {tool.name: tool.description for tool in (await client.list_tools()).tools}
        prompt = json.dumps([["think", "Hmm."], ["tool", "make all"], ASK])
        result = await client.call_tool("puppet", {"prompt": prompt}, progress_callback=follow)
    assert list(tools) == ["claude_code", "codex", "puppet"]
    assert tools["puppet"] == "Pulls strings."
    assert '"optionId": "allow_once"' in result.content[0].text
    assert result.content[0].text.endswith(f"session: {result.structured_content['session']}")
    assert progress[-1].startswith("Thinking: Hmm.\n> make all\n\n[null, null")
    assert all(part in asked[0] for part in ("puppet asks", "Edit a", "-old\n+new"))


def test_permission_is_refused_without_a_clear_yes_unless_configured(lab):
    def chosen(client, **options):
        return client.do(ASK, **options)[0]["outcome"]["optionId"]

    alone = McpClient(lab, bold={**PUPPET, "permissions": "Allow"})
    assert chosen(alone) == "reject_once"
    assert alone.notes == ["Permission was refused, since there is nobody to ask: Edit a"]
    assert chosen(alone, tool="bold") == "allow_once"
    nameless = [ASK[0], {"toolCall": {}, "options": [{"kind": "allow_once"}]}]
    assert "each have an optionId" in alone.do(nameless, tool="bold")[0]
    client = McpClient(lab, forms=True, shy={**PUPPET, "permissions": "reject"})
    for answer in ({"action": "decline"}, {"action": "accept", "content": {"choice": "yes"}}, None):
        client.answer = lambda _, answer=answer: answer
        assert chosen(client) == "reject_once"
    assert chosen(client, tool="shy") == "reject_once"
    assert len(client.questions) == 3


@pytest.mark.full
def test_a_stored_deny_rule_answers_a_request_that_the_entry_would_allow(lab):
    lab.editor("pi", "--no-spare").new().say("/rules add deny run:rm")
    card = {"toolCallId": "t", "title": "rm kept", "kind": "execute", "rawInput": {"command": "rm kept"}}
    client = McpClient(lab, bold={**PUPPET, "permissions": "allow", "askingMode": "careful"})
    [answer] = client.do([ASK[0], {"toolCall": card, "options": OPTIONS}], tool="bold")
    assert answer["outcome"]["optionId"] == "reject_once"


def test_leave_to_act_does_not_answer_a_question(lab):
    options = [{"optionId": name, "name": name, "kind": "allow_once"} for name in ("production", "staging")]
    choice = [ASK[0], {"toolCall": {"toolCallId": "t", "title": "Wipe which?"}, "options": options}]
    confirm = [ASK[0], {"toolCall": {"toolCallId": "question-1", "title": "Sure?"}, "options": options[:1]}]
    alone = McpClient(lab, puppet={**PUPPET, "permissions": "allow"})
    assert alone.do(choice, confirm) == [{"outcome": {"outcome": "cancelled"}}] * 2
    assert "A question was dismissed, since there is nobody to ask: Wipe which?" in "\n".join(alone.notes)
    client = McpClient(lab, forms=True, puppet={**PUPPET, "permissions": "allow"})
    client.answer = lambda _: {"action": "accept", "content": {"choice": "2. staging"}}
    assert [each["outcome"]["optionId"] for each in client.do(choice, ASK)] == ["staging", "allow_once"]


def test_a_key_in_an_agents_settings_does_not_reach_the_caller_or_the_log(lab):
    broken = {"command": "/bin/sh", "args": ["-c", 'echo "$0" >&2', "--api-key=in-5ecret-arguments"]}
    client = McpClient(
        lab, {"ACPTREE_LOG": "debug"}, broken=broken, puppet={**PUPPET, "env": {"MY_TOKEN": "in-5ecret-env"}}
    )
    assert "--api-key=[secret]" in client.failure(tool="broken")
    assert client.do(["env", "MY_TOKEN"]) == ["[secret]"]
    assert "5ecret" not in json.dumps(client.messages) + lab.log.read_text()


def test_a_form_is_put_to_the_person_field_by_field(lab):
    def fill(*given, form=None):
        answers = iter(given)

        def answer(question):
            [name] = question["params"]["requestedSchema"]["properties"]
            value = next(answers)
            return {"action": "cancel"} if value is None else {"action": "accept", "content": {name: value}}

        client.answer = answer
        return client.do(form or ask(fields))[0]

    def ask(properties):
        schema = {"properties": properties, "required": ["db", "port"]}
        return ["elicitation/create", {"mode": "form", "message": "Set up?", "requestedSchema": schema}]

    fields = {
        "db": {"title": "Database", "oneOf": [{"const": "pg", "title": "Postgres", "description": "A server"}]},
        "port": {"type": "integer"},
        "extras": {"type": "array", "items": {"enum": ["docs", "tests"]}},
        "cache": {"type": "boolean"},
        "note": {"type": "string"},
    }
    client = McpClient(lab, forms=True, bold={**PUPPET, "permissions": "allow"})
    postgres = "1. Postgres: A server"
    assert fill(postgres, "5432", "2. No", "1. Yes", "3. Skip", None) == {
        "action": "accept",
        "content": {"db": "pg", "port": 5432, "extras": ["tests"]},
    }
    assert client.questions[0]["params"]["message"] == "puppet asks: Set up?\nDatabase"
    assert [fill(None), fill("made up"), fill(postgres, "many")] == [{"action": "cancel"}] * 3
    assert fill("2. No", form=ask({})) == {"action": "decline"}
    offers = (client.do(FACTS), client.do(FACTS, tool="bold"), McpClient(lab).do(FACTS))
    assert ["elicitation" in facts["offered"] for [facts] in offers] == [True, False, False]


def test_a_session_is_continued_in_its_process_or_else_loaded(lab):
    client = McpClient(lab, puppet={**PUPPET, "mode": "careful"})
    [first] = client.do(FACTS)
    session = client.session
    assert first["heard"] == ["initialize", "session/new", "careful", "session/prompt"]
    assert client.do(FACTS, session=session)[0]["pid"] == first["pid"]
    assert client.session == session
    assert client.do(prompt="/mode bold", session=session) == ["/mode bold"]  # A model cannot widen the mode.
    text = client.failure(["exit", "out of strings"], session=session)
    assert all(part in text for part in ("exited with code 1", "out of strings", f"session: {session}"))
    assert "/restart" not in text
    assert client.do(FACTS, session=session)[0]["heard"] == ["initialize", "session/load", "careful", "session/prompt"]
    later = [psutil.Process(client.do(FACTS)[0]["pid"]) for _ in range(5)]
    assert_gone(later[:1])
    assert all(map(alive, later[1:]))


def test_cancel_reaches_the_child_and_one_that_ignores_it_is_stopped(lab):
    client = McpClient(lab, forms=True)
    [facts] = client.do(FACTS)
    session = client.session
    call = client.start(ASK, session=session)
    question = client.question()
    assert "still working" in client.failure(FACTS, session=session)
    client.notify("notifications/cancelled", requestId=call.id)
    [after] = client.do(FACTS, session=session)
    assert after["heard"][-3:-1] == ["session/cancel", {"outcome": {"outcome": "cancelled"}}]
    assert {"requestId": question["id"]} in [each.get("params") for each in client.messages]
    assert after["pid"] == facts["pid"]
    assert call.answered is False

    stubborn = client.start(
        ["terminal/create", {"command": "echo $$ > pid; sleep 600"}], ["hang", None], session=session
    )
    processes = [lab.process_in("pid"), psutil.Process(facts["pid"])]
    client.notify("notifications/cancelled", requestId=stubborn.id)
    assert_gone(processes, seconds=10)


def test_nothing_outlives_a_killed_host(lab):
    client = McpClient(lab)
    client.start(["terminal/create", {"command": "setsid sleep 600 & echo $! > pid; wait"}], ["hang", None])
    lab.process_in("pid")
    client.wire.process.kill()
    assert_gone(lab.processes())


def test_files_are_served_inside_the_workspace_only(lab):
    secret = lab.write(lab.folder / "secret", "kept")
    (lab.project / "link").symlink_to(secret)
    (lab.project / "latin").write_bytes(b"caf\xe9")
    inside = str(lab.project / "new/é.txt")
    read = "fs/read_text_file"
    write = "fs/write_text_file"
    outside = [str(secret), str(lab.project / "link"), str(lab.project / "../secret")]
    _, whole, part, missing, latin, *refused = McpClient(lab).do(
        [write, {"path": inside, "content": "\ufeffa\r\nb\r\nc"}],
        [read, {"path": inside}],
        [read, {"path": inside, "line": 2, "limit": 1}],
        [read, {"path": str(lab.project / "none")}],
        [read, {"path": str(lab.project / "latin")}],
        *([method, {"path": path, "content": "lost"}] for method in (read, write) for path in outside),
        ["terminal/create", {"command": "true", "cwd": str(lab.folder)}],
    )
    assert whole["content"] == "\ufeffa\r\nb\r\nc"
    assert part["content"] == "b\r\n"
    assert "no file" in missing
    assert "not UTF-8" in latin
    assert secret.read_text() == "kept"
    assert ["outside the workspace" in each for each in refused] == [True] * 7


def test_terminals(lab):
    def about(number, *methods):
        return [[f"terminal/{method}", {"terminalId": f"terminal-{number}"}] for method in methods]

    env = [{"name": "WORD", "value": "a b"}]
    client = McpClient(lab)
    outcomes = client.do(
        ["terminal/create", {"command": 'cat; echo "$WORD"; echo bad >&2; exit 3', "env": env}],
        *about(1, "wait_for_exit", "output", "release", "output"),
        ["terminal/create", {"command": "printf", "args": ["%s", "$HOME; ééé"], "outputByteLimit": 5}],
        *about(2, "wait_for_exit", "output"),
        ["terminal/create", {"command": "sleep", "args": ["600"]}],
        *about(3, "output", "kill", "wait_for_exit"),
    )
    assert outcomes[2] == {"output": "a b\nbad\n", "truncated": False, "exitStatus": {"exitCode": 3, "signal": None}}
    assert "no terminal" in outcomes[4]
    assert outcomes[7]["output"] == "éé"
    assert outcomes[7]["truncated"] is True
    assert outcomes[9] == {"output": "", "truncated": False}
    assert outcomes[11]["signal"] == "SIGKILL"
    client.do(["terminal/create", {"command": "echo $$ > pid; sleep 600"}], session=client.session)
    sleeper = lab.process_in("pid")
    client.do(*about(4, "release"), session=client.session)
    eventually(lambda: not alive(sleeper), "the released command to end")


def test_the_variables_choose_programs_and_keys_never_reach_claude(lab):
    keys = {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_AUTH_TOKEN": "token"}
    look = [["env", name] for name in (*keys, "ACPTREE_DEPTH")]
    env = {**keys, "PI_ACP_CLAUDE_CMD": sys.executable, "PI_ACP_CLAUDE_ARGS": json.dumps([*PUPPET["args"], "a b"])}
    own = {**PUPPET, "env": {"ANTHROPIC_API_KEY": "own"}, "stripEnv": ["ANTHROPIC_AUTH_TOKEN"]}
    client = McpClient(lab, env, own=own)
    *seen, facts = client.do(*look, FACTS, tool="claude_code")
    assert seen == [None, None, "1"]
    assert facts["argv"] == ["a b"]
    assert client.do(*look, tool="own") == ["own", None, "1"]
    assert "ACPTREE_CODEX_COMMAND" in client.failure(tool="codex")
    assert McpClient(lab, keys | {"ACPTREE_DEPTH": "2"}, claude_code=PUPPET).do(*look, tool="claude_code") == [
        None,
        None,
        "3",
    ]


def test_claude_code_falls_back_to_the_newer_wrapper(lab):
    client = McpClient(lab, {"PATH": f"{lab.folder}/bin:/usr/bin:/bin"})
    for name in ("claude-agent-acp", "claude-code-acp"):
        script = f'#!/bin/sh\nexec "{sys.executable}" "{PUPPET["args"][1]}" {name}\n'
        lab.write(lab.folder / "bin" / name, script).chmod(0o755)
        assert client.do(FACTS, tool="claude_code")[0]["argv"] == [name]


@pytest.mark.skipif(sys.platform != "linux", reason="macOS hides the environment of its own shell.")
def test_the_depth_is_limited_below_an_agent_that_drops_the_variable(lab):
    client = McpClient(lab, {"ACPTREE_DEPTH": "3"}, through=["sh", "-c", 'env -u ACPTREE_DEPTH "$@"; exit', "sh"])
    assert "limited to 3 levels" in client.failure()


def test_a_call_that_cannot_work_says_why(lab):
    client = McpClient(lab, locked={**PUPPET, "args": [*PUPPET["args"], "login"]})
    assert client.failure(tool="locked") == "locked needs a login: Run `puppet login`."
    assert "needs a `prompt`" in client.failure(prompt=" ")
    assert client.start(tool="nobody").refusal().code == -32602
    assert "limited to 3 levels" in McpClient(lab, {"ACPTREE_DEPTH": "3"}).failure()


@pytest.mark.parametrize(
    ("name", "value", "place"),
    [
        ("EXTRA_AGENTS", '{"a":\r\n {"command": "5ecret",}}', "line 2, column 2"),
        ("EXTRA_AGENTS", "[]", "the value must be a JSON object"),
        ("EXTRA_AGENTS", '{"a": {}}', "a.command is missing"),
        ("EXTRA_AGENTS", '{"a b": {"command": "x"}}', "'a b' cannot name a tool"),
        ("EXTRA_AGENTS", '{"a": {"command": "x", "args": ["5ecret", 2]}}', "item 2 of a.args"),
        ("EXTRA_AGENTS", '{"a": {"command": "x", "env": {"K": 1}}}', "a.env.K"),
        ("EXTRA_AGENTS", '{"a": {"command": "x", "stripenv": []}}', "Did you mean stripEnv?"),
        ("EXTRA_AGENTS", '{"codex": {"permissions": "yes"}}', "codex.permissions"),
        ("CLAUDE_ARGS", "--key 5ecret", "line 1, column 1"),
        ("CODEX_ARGS", '"5ecret"', "must be an array"),
    ],
)
def test_a_malformed_variable_is_named_with_the_place(tmp_path, name, value, place):
    env = {"HOME": str(tmp_path), f"PI_ACP_{name}": value}
    done = subprocess.run([ACPTREE, "mcp"], env=env, input="", capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stdout == ""
    assert "5ecret" not in done.stderr
    assert f"PI_ACP_{name}: " in done.stderr
    assert place in done.stderr
