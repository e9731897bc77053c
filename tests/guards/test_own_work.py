"""Real Claude Code and Codex: work that goes on after a prompt's answer is waited for, stopped and limited."""

import json
import re
import subprocess
import sys

import pytest

from acptree.conformance.model import Call, Finish, Pause, Text
from tests.support.agents import Agent, answering
from tests.support.lab import ACPTREE, eventually
from tests.support.projects import repository

pytestmark = [pytest.mark.full, pytest.mark.offline]

WORKFLOW = Call("Workflow", {"script": "export const meta = {name: 'w', description: 'd'}\nawait agent('Help me')"})
SPAWN = Call("multi_agent_v1/spawn_agent", {"message": "Help me"})
SLOW_STEP = "sleep 0.5; echo >> steps"
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(autouse=True)
def _project(lab):
    repository(lab.project, {"a": "a\n"})


def steps(lab):
    file = lab.project / "steps"
    return len(file.read_text()) if file.exists() else 0


def slow_steps(agent, count):
    return [*([agent.shell(SLOW_STEP)] for _ in range(count)), "helped"]


def costly_steps(agent, count):
    """Each costs 12 cents."""
    return [*([agent.shell("echo >> steps"), Finish(input_tokens=30_000)] for _ in range(count)), "helped"]


def wait_for_subagent(request):
    subagent = json.loads(request.results[0].text)["agent_id"]
    return [Call("multi_agent_v1/wait_agent", {"targets": [subagent], "timeout_ms": 60_000})]


def assert_steps_have_stopped(agent, thread):
    """Let a further turn take as long as several steps. Only the step that was under way may end in that time."""
    before = steps(agent.lab)
    assert agent.work(thread, agent.shell("sleep 2")).stop == "end_turn"
    assert steps(agent.lab) <= before + 1


@pytest.mark.parametrize(
    ("name", "flags", "replies"),
    [
        pytest.param("codex", [], [[SPAWN], wait_for_subagent, "done"], id="awaited-subagent-of-codex"),
        pytest.param("codex", [], [[SPAWN], "done", "done"], id="background-subagent-of-codex"),
        pytest.param("claude", ["--permission=full"], [[WORKFLOW], "done"], id="workflow-of-claude"),
    ],
)
def test_a_cancel_stops_the_work_that_a_turn_has_started(lab, name, flags, replies):
    agent = Agent(lab, name)
    lab.teach({"Help me": slow_steps(agent, 50), "Go": replies})
    thread = agent.editor(*flags).new()
    turn = thread.start("Go")
    eventually(lambda: steps(lab), "the first step")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert_steps_have_stopped(agent, thread)


# Codex's subagents


def test_the_time_limit_stops_a_subagent_of_codex(lab):
    agent = Agent(lab, "codex")
    lab.teach({"Help me": slow_steps(agent, 50), "Go": [[SPAWN], wait_for_subagent, "done"]})
    thread = agent.editor("--max-time=6").new()
    assert thread.say("Go").error.data["errorType"] == "timeLimit"
    assert_steps_have_stopped(agent, thread)


def test_a_run_waits_for_a_background_subagent_of_codex(lab):
    agent = Agent(lab, "codex")
    lab.script["Help me"] = slow_steps(agent, 4)
    assert agent.run(["--approve=all"], SPAWN).returncode == 0
    assert steps(lab) == 4


def test_a_background_subagent_of_codex_is_listed_as_work(lab, threads):
    agent = Agent(lab, "codex")
    lab.teach({"Help me": [[agent.shell(UNTIL_GO)], "helped"], "Go": [[SPAWN], "done"]})
    thread = agent.editor().new()
    turn = thread.start("Go")
    thread.wait(lambda updates: "done" in updates.text and updates.tools)
    assert threads.states() == {thread.id: "working"}
    (lab.project / "go").touch()
    assert turn.end().stop == "end_turn"


@pytest.mark.parametrize("flags", [[], ["--permission=ask"]], ids=["own-mode", "our-mode"])
def test_the_request_of_a_subagent_of_codex_comes_to_its_thread(lab, flags):
    agent = Agent(lab, "codex")
    call = agent.profile.tools["guarded"].call(COMMAND="echo >> steps")
    lab.teach({"Help me": [[call], "helped"], "Go": [[SPAWN], wait_for_subagent, "done"]})
    editor = agent.editor(*flags)
    editor.answer = answering("allow_once")
    thread = editor.new()
    if not flags:
        thread.choose("mode", "read-only")
    thread.say("Go")
    assert [each["params"]["sessionId"] for each in editor.questions] == [thread.id]
    assert steps(lab) == 1


def test_no_card_of_codex_links_to_a_session_that_the_editor_does_not_know(lab):
    lab.script["Go"] = [[SPAWN], wait_for_subagent, "done"]
    turn = Agent(lab, "codex").editor().new().say("Go")
    assert [card["content"] for card in turn.updates.tools] == [[]]


# Workflows and goals


def test_a_run_waits_for_a_workflow_of_claude(lab):
    agent = Agent(lab, "claude")
    lab.script["Help me"] = slow_steps(agent, 4)
    assert agent.run(["--approve=all"], WORKFLOW).returncode == 0
    assert steps(lab) == 4


def test_a_run_does_not_wait_for_a_background_command_of_claude(lab):
    agent = Agent(lab, "claude")
    call = agent.profile.tools["background"].call(COMMAND=UNTIL_GO)
    assert agent.run(["--approve=all", "--max-time=20"], call).returncode == 0


def test_a_run_waits_for_a_background_subagent_of_claude(lab):
    agent = Agent(lab, "claude")
    lab.script["Help me"] = slow_steps(agent, 4)
    call = Call("Agent", {"description": "Help", "prompt": "Help me", "run_in_background": True})
    assert agent.run(["--approve=all"], call).returncode == 0
    assert steps(lab) == 4


def pursue_goal(lab, count):
    """Have Codex take one step in each turn of a goal, until there are `count`."""
    agent = Agent(lab, "codex")

    def script(request):
        if not request.tools or request.messages[-1].role == "tool":
            return [Text("ok")]
        if steps(lab) < count:
            return [agent.shell(SLOW_STEP)]
        return [Call("goals/update_goal", {"status": "complete"})]

    lab.model.script = script


def run_goal(lab, *flags):
    command = [ACPTREE, "run", "codex", "/goal make the tests pass", *flags]
    return subprocess.run(command, env=lab.env, cwd=lab.project, input="", text=True, timeout=80)


def test_a_run_waits_for_a_goal_of_codex(lab):
    pursue_goal(lab, 4)
    assert run_goal(lab).returncode == 0
    assert steps(lab) == 4


def test_the_time_limit_of_a_run_covers_a_whole_goal_of_codex(lab):
    pursue_goal(lab, 1000)
    assert run_goal(lab, "--max-time=4").returncode == 3


# Delegates


def thread_with_delegate(lab, command, *args, limit="--max-cost=0.25", **others):
    lab.env["PI_ACP_EXTRA_AGENTS"] = json.dumps({"helper": {"command": command, "args": args}, **others})
    subprocess.run([ACPTREE, "setup", "pi-extension"], env=lab.env, check=True, capture_output=True)
    lab.script["Delegate"] = [[Call("helper", {"prompt": "Help me"})], "done"]
    editor = lab.editor("pi", "--no-spare", limit)
    editor.answer = answering("allow_once")
    return editor.new()


def test_a_turn_that_a_delegate_begins_after_its_task_is_stopped(lab):
    agent = Agent(lab, "claude")
    background = agent.profile.tools["background"].call(COMMAND=UNTIL_GO)
    lab.teach({"More": ["went on"], "Help me": [[background], "started"], "task-notification": [[Pause()]]})
    thread = thread_with_delegate(lab, "claude-agent-acp", limit="--max-time=30")
    thread.say("Delegate")
    (lab.project / "go").touch()
    thread.wait(lambda updates: any("after its task had ended" in each for each in updates.notices))
    # A further task would wait for ever behind a turn that was still open.
    session = re.search(r"session: (\S+)", agent.told)[1]
    lab.script["Again"] = [[Call("helper", {"prompt": "More", "session": session})], "done"]
    assert thread.say("Again").stop == "end_turn"


# The cancel is held back, as it is on a machine that is very busy.
SLOW_TO_CANCEL = """
from acptree.actors.delegation import delegate
delegate.Delegate._stop_late_turn = lambda self: None
"""


def test_a_late_turn_of_a_delegates_takes_no_step_before_its_cancel(lab):
    agent = Agent(lab, "claude")
    background = agent.profile.tools["background"].call(COMMAND=UNTIL_GO)
    lab.teach({"Help me": [[background], "started"], "task-notification": [[agent.shell("touch late")], "done"]})
    lab.env["PYTHONPATH"] = str(lab.write(lab.folder / "patch/sitecustomize.py", SLOW_TO_CANCEL).parent)
    thread_with_delegate(lab, "claude-agent-acp", limit="--max-time=60").say("Delegate")
    before = len(lab.model.requests)
    (lab.project / "go").touch()
    eventually(lambda: sum(bool(each.tools) for each in lab.model.requests[before:]) >= 2, "the step to end")
    assert not (lab.project / "late").exists()


def test_a_delegate_whose_hooks_are_off_still_works_for_a_thread_with_no_guard(lab):
    agent = Agent(lab, "claude")
    lab.write(lab.home / ".claude/settings.json", '{"disableAllHooks": true}')
    lab.script["Help me"] = [[agent.shell("touch made")], "helped"]
    turn = thread_with_delegate(lab, "claude-agent-acp", limit="--max-time=100").start("Delegate")
    eventually((lab.project / "made").exists, "the second try", seconds=90)
    assert turn.end().stop == "end_turn"


def thread_with_a_delegates_job(lab):
    agent = Agent(lab, "claude")
    background = agent.profile.tools["background"].call(COMMAND=f"{UNTIL_GO}; touch survived; sleep 600")
    lab.script["Help me"] = [[background], "started"]
    thread = thread_with_delegate(lab, "claude-agent-acp", limit="--max-cost=5")
    thread.say("Delegate")
    return thread, re.search(r"session: (\S+)", agent.told)[1]


def test_a_delegates_job_outlives_its_task_under_a_cost_limit(lab):
    thread, _ = thread_with_a_delegates_job(lab)
    lab.script["Another"] = [[Call("helper", {"prompt": "More"})], "done"]
    thread.say("Another")
    (lab.project / "go").touch()
    eventually((lab.project / "survived").exists, "the job to go on")


def test_a_thread_says_that_continuing_a_delegate_has_ended_its_job(lab):
    thread, session = thread_with_a_delegates_job(lab)
    lab.script["Again"] = [[Call("helper", {"prompt": "More", "session": session})], "done"]
    assert any("has ended the jobs" in each for each in thread.say("Again").updates.notices)


def test_opencode_as_a_delegates_delegate_does_not_wait_for_a_command_that_a_limit_has_ended(lab):
    agent = Agent(lab, "opencode")
    hog = f"{sys.executable} -c 'import signal; held = b\"x\" * 900_000_000; signal.pause()' && touch survived"
    lab.script["Help me"] = [[Call("inner", {"prompt": "The task"})], "passed on"]
    lab.script["The task"] = [[agent.shell(hog)], "helped"]
    inner = {"command": "opencode", "args": ["acp"]}
    thread = thread_with_delegate(lab, str(ACPTREE), "pi", "--no-spare", limit="--max-memory=700M", inner=inner)
    turn = thread.start("Delegate")
    # Three agents start in this time. OpenCode itself would wait for two minutes.
    eventually(lambda: "a limit has ended its command" in agent.told, "the task to be stopped", seconds=90)
    assert turn.end().stop == "end_turn"


def test_a_guarded_thread_takes_an_acptree_that_makes_claude_ask_as_its_delegate(lab):
    agent = Agent(lab, "claude")
    kept = lab.write(lab.project / "kept", "kept")
    lab.script["Help me"] = [[agent.shell("rm kept")], [agent.shell("touch made")], "helped"]
    thread_with_delegate(lab, str(ACPTREE), "claude", "--permission=ask", limit="--deny=run:rm").say("Delegate")
    assert (lab.project / "made").exists()
    assert kept.exists()


def test_a_crashed_delegate_gives_no_advice_for_a_person_and_can_be_continued(lab):
    lab.script["Help me"] = [[Call("bash", {"command": "kill -KILL $PPID"})]]
    thread = thread_with_delegate(lab, str(ACPTREE), "pi", "--no-spare")
    thread.say("Delegate")
    told = lab.model.requests[-1].results[-1].text
    assert "/restart" not in told
    lab.script["Again"] = [[Call("helper", {"prompt": "More", "session": told.split()[-1]})], "done"]
    lab.script["More"] = ["went on"]
    thread.say("Again")
    assert "went on" in lab.model.requests[-1].results[-1].text


def test_opencode_as_a_delegate_does_not_wait_for_a_command_that_a_limit_has_ended(lab):
    agent = Agent(lab, "opencode")
    hog = f"{sys.executable} -c 'import signal; held = b\"x\" * 400_000_000; signal.pause()' && touch survived"
    lab.script["Help me"] = [[agent.shell(hog)], "helped"]
    turn = thread_with_delegate(lab, "opencode", "acp", limit="--max-memory=200M").say("Delegate")
    assert turn.stop == "end_turn"
    assert "a limit has ended its command" in agent.told


# Cost


def test_the_cost_limit_holds_for_claude_as_a_delegate(lab):
    lab.script["Help me"] = costly_steps(Agent(lab, "claude"), 10)
    turn = thread_with_delegate(lab, "claude-agent-acp").say("Delegate")
    assert 0 < steps(lab) <= 3
    assert turn.error.data["errorType"] == "costLimit"


def test_the_cost_limit_holds_for_the_workflow_of_a_delegate(lab):
    lab.teach({"Help me": costly_steps(Agent(lab, "claude"), 10), "Work": [[WORKFLOW], "done"]})
    thread = thread_with_delegate(lab, "claude-agent-acp")
    lab.script["Hand over"] = [[Call("helper", {"prompt": "Work"})], "done"]
    assert thread.say("Hand over").error.data["errorType"] == "costLimit"
    assert steps(lab) <= 3


def test_a_delegate_that_is_continued_has_only_what_is_left_by_then(lab):
    agent = Agent(lab, "claude")
    lab.teach({"Help me": costly_steps(agent, 1), "More": costly_steps(agent, 10)})
    thread = thread_with_delegate(lab, "claude-agent-acp")
    thread.say("Delegate")
    session = re.search(r"session: (\S+)", agent.told)[1]
    lab.script["Again"] = [[Call("helper", {"prompt": "More", "session": session})], "done"]
    assert thread.say("Again").error.data["errorType"] == "costLimit"
    assert "$0.36" in thread.say("/budget").text


def test_a_thread_says_that_its_cost_limit_does_not_stop_codex_as_a_delegate(lab):
    Agent(lab, "codex")
    turn = thread_with_delegate(lab, "codex-acp").say("Delegate")
    assert any("--max-cost does not stop" in each for each in turn.updates.notices)


def test_a_workflow_of_claude_that_the_budget_stops_fails_its_turn(lab):
    agent = Agent(lab, "claude")
    lab.script["Help me"] = costly_steps(agent, 10)
    thread = agent.editor("--permission=full", "--max-cost=0.25").new()
    assert agent.work(thread, WORKFLOW).error.data["errorType"] == "costLimit"
    assert "$0.36" in thread.say("/budget").text
    assert thread.say("Hello").error.data["errorType"] == "costLimit"


def test_a_workflow_that_claude_begins_by_itself_is_reported_when_the_budget_stops_it(lab):
    agent = Agent(lab, "claude")
    lab.teach({"Help me": costly_steps(agent, 10), "task-notification": [[WORKFLOW], "done"]})
    thread = agent.editor("--permission=full", "--max-cost=0.25").new()
    agent.work(thread, agent.profile.tools["background"].call(COMMAND=UNTIL_GO))
    (lab.project / "go").touch()
    thread.wait(lambda updates: any("--max-cost" in each for each in updates.notices))
