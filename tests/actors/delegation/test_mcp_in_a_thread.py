"""`acptree mcp` as a server of a thread's, whose guards hold for its delegates. All the agents are real."""

import json
import shlex

import pytest

from acptree.conformance.model import Call, Finish
from tests.support.agents import Agent, answering
from tests.support.lab import ACPTREE, eventually

pytestmark = [pytest.mark.full, pytest.mark.offline]
TOOLS = {"opencode": "agents_claude_code", "codex": "mcp__agents/claude_code"}


class Caller:
    """A thread of one agent, whose model hands "The task" to Claude Code."""

    def __init__(self, lab, name, *flags, own=(), **entry):
        self.lab = lab
        self.delegate = Agent(lab, "claude")
        agents = {"claude_code": {"stripEnv": [], "permissions": "allow", **entry}}
        env = {**lab.env, "PI_ACP_EXTRA_AGENTS": json.dumps(agents)}
        env.pop("ACPTREE_STATE_DIR", None)  # As Codex leaves it out.
        variables = [{"name": key, "value": value} for key, value in env.items()]
        server = {"name": "agents", "command": str(ACPTREE), "args": ["mcp", *own], "env": variables}
        self.editor = Agent(lab, name).editor(*flags, *(["--mcp"] if name == "pi" else []))
        self.editor.answer = answering("allow_once")
        self.thread = self.editor.new(mcpServers=[server])
        if name == "codex":  # It does not wait for its servers.
            eventually(self._has_the_tool, "Codex to offer the tool", seconds=60)
        tool = TOOLS.get(name, "mcp__agents__claude_code")
        lab.script["Get help"] = [[Call(tool, {"prompt": "The task"})], "All done"]

    def _has_the_tool(self):
        self.thread.say("hello")
        return any("mcp__agents" in each.tools for each in self.lab.model.requests)

    def start(self, *commands):
        self.lab.script["The task"] = [*([self.delegate.shell(each)] for each in commands), "Tried"]
        return self.thread.start("Get help")


@pytest.mark.parametrize("name", ["pi", "claude", "codex", "opencode"])
def test_a_deny_rule_of_the_thread_stops_a_delegates_call(lab, name):
    kept = lab.write(lab.project / "kept", "kept")
    lab.env["ACPTREE_STATE_DIR"] = str(lab.folder / "other-state")
    mode = ["--permission=full"] if name == "codex" else []  # In its own mode a model would review the call.
    Caller(lab, name, "--deny=run:rm", *mode).start("rm kept", "touch made").end()
    assert (lab.project / "made").exists()
    assert kept.exists()


def test_the_threads_mode_goes_before_the_delegates_entry(lab):
    caller = Caller(lab, "pi", "--permission=ask", "--allow=tool:mcp__agents__claude_code")
    caller.editor.answer = answering("reject_once")
    caller.start("touch made").end()
    assert "touch made" in json.dumps(caller.editor.questions)
    assert not (lab.project / "made").exists()


def test_a_delegates_own_request_is_put_to_the_threads_user(lab):
    caller = Caller(lab, "pi", permissions="ask", mode="default")
    caller.start("touch made").end()
    assert "touch made" in json.dumps(caller.editor.questions)
    assert (lab.project / "made").exists()


def test_the_servers_own_rules_hold_beside_the_threads(lab):
    Caller(lab, "pi", "--deny=run:touch a", own=["--deny=run:touch b"]).start("touch a", "touch b", "touch c").end()
    assert [each.name for each in lab.project.iterdir()] == ["c"]


@pytest.mark.parametrize("mode", ["ask", "full"])
def test_a_server_with_a_mode_of_its_own_asks_once(lab, mode):
    flags = [f"--permission={mode}", "--allow=tool:mcp__agents__claude_code"]
    caller = Caller(lab, "pi", *flags, own=["--permission=ask"])
    caller.start("touch made").end()
    assert len(caller.editor.questions) == 1
    assert (lab.project / "made").exists()


def test_a_mode_that_narrows_reaches_a_delegate_at_work(lab):
    caller = Caller(lab, "pi")
    turn = caller.start("touch begun; until [ -e go ]; do sleep 0.1; done", "touch made")
    eventually((lab.project / "begun").exists, "the delegate to begin")
    caller.thread.request("session/set_mode", modeId="plan").result()
    (lab.project / "go").touch()
    turn.end()
    assert not (lab.project / "made").exists()


def test_a_load_with_a_lower_cost_limit_is_refused_while_a_delegate_works(lab, threads):
    caller = Caller(lab, "pi", "--durable")
    caller.start("touch begun; until [ -e go ]; do sleep 0.1; done")
    eventually((lab.project / "begun").exists, "the delegate to begin")
    refusal = Agent(lab, "pi").editor("--durable", "--max-cost=1").start_load(caller.thread.id).refusal()
    assert refusal.data["errorType"] == "unguardable"


def test_a_thread_with_a_sandbox_refuses_a_server_that_has_none(lab):
    caller = Caller(lab, "pi", "--sandbox")
    caller.start("touch made").end()
    assert "--sandbox, which would not hold" in caller.delegate.told


@pytest.mark.parametrize("name", ["pi", "claude"])
def test_the_threads_cost_limit_stops_a_delegate_and_the_turn(lab, name):
    caller = Caller(lab, name, "--max-cost=0.25")
    step = [caller.delegate.shell("echo >> steps"), Finish(input_tokens=30_000)]
    others = lab.model.script

    def script(request):
        is_delegates = any(each.role == "user" and "The task" in each.text for each in request.messages)
        return step if is_delegates and request.tools else others(request)

    lab.model.script = script
    assert caller.thread.say("Get help").error.data["errorType"] == "costLimit"
    assert 1 <= len((lab.project / "steps").read_text()) <= 3


def test_the_thread_is_told_of_a_late_turn_that_was_stopped(lab):
    caller = Caller(lab, "pi")
    go = lab.project / "go"
    waiting = f"until [ -e {shlex.quote(str(go))} ]; do sleep 0.1; done"
    lab.script["The task"] = [[Call("Bash", {"command": waiting, "run_in_background": True})], "Begun"]
    caller.thread.say("Get help")
    go.touch()
    caller.thread.wait(lambda updates: any("began more work" in each for each in updates.notices), "the notice")
