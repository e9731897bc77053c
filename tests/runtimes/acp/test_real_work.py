"""Real Claude Code, Codex and OpenCode: what they do beside a prompt's plain turn is seen for what it is."""

import pytest

from acptree.conformance.model import Call, Fail, Pause, Text
from tests.support.agents import Agent
from tests.support.editor import Thread, values
from tests.support.lab import eventually
from tests.support.projects import command, repository

pytestmark = [pytest.mark.full, pytest.mark.offline]

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(params=["claude", "codex"])
def agent(request, lab):
    repository(lab.project, {"a": "a\n", ".gitignore": "go\n"})
    return Agent(lab, request.param)


def begin_own_turn(agent, replies, *flags):
    """Return a thread whose agent has begun a turn by itself, in which the model gives these replies."""
    lab = agent.lab
    thread = agent.editor("--permission=full", *flags, version=2).new()
    if agent.name == "claude":
        lab.script["task-notification"] = replies
        agent.work(thread, agent.profile.tools["background"].call(COMMAND=UNTIL_GO))
        thread.start_at = len(thread.editor.messages)
        (lab.project / "go").touch()
    else:
        lab.script["Steered"] = replies
        agent.work(thread, agent.shell("true"))
        thread.start_at = len(thread.editor.messages)
        thread.request("_session/steering", prompt=[{"type": "text", "text": "Steered"}]).result()
    return thread


def ending(thread):
    def ends():
        return [each for each in thread.updates(thread.start_at).of("state_update") if each.get("stopReason")]

    return thread.editor.wait(ends, "the turn to end")[0]


def test_a_turn_that_an_agent_begins_is_listed_as_work_and_can_be_cancelled(agent, threads):
    thread = begin_own_turn(agent, [[Text("On my own"), Pause()]])
    thread.wait(lambda updates: "On my own" in updates.text)
    assert threads.states() == {thread.id: "working"}
    thread.cancel()
    assert ending(thread)["stopReason"] == "cancelled"
    assert thread.say("Hello").stop == "end_turn"


def test_a_turn_that_an_agent_begins_has_the_time_limit(agent):
    thread = begin_own_turn(agent, [[Text("On my own"), Pause()]], "--max-time=6")
    thread.wait(lambda updates: any("--max-time" in each for each in updates.notices))
    assert thread.say("Hello").stop == "end_turn"


def test_what_an_agent_changes_in_its_own_turn_can_be_undone(agent):
    thread = begin_own_turn(agent, [[agent.shell("echo b >> a")], "done"])
    assert ending(thread)["stopReason"] == "end_turn"
    assert (agent.lab.project / "a").read_text() == "a\nb\n"
    command(thread, "/undo")
    assert (agent.lab.project / "a").read_text() == "a\n"


def test_a_plain_turn_is_followed_by_none_of_the_agents_own(agent):
    thread = agent.editor(version=2).new()
    for _ in range(5):
        thread.say("Hello")
    assert len([each for each in thread.updates().of("state_update") if each.get("stopReason")]) == 5


def test_a_command_of_codex_that_outlives_its_turn_keeps_running_in_its_card(lab):
    agent = Agent(lab, "codex")
    thread = agent.editor().new()
    turn = agent.work(thread, Call("exec_command", {"cmd": f"{UNTIL_GO}; echo late", "yield_time_ms": 300}))
    assert turn.updates.tools[0]["status"] == "in_progress"
    assert "codex-linux-sandbox" not in turn.updates.notices[-1]
    (lab.project / "go").touch()
    thread.wait(lambda updates: updates.tools[0]["status"] == "completed")


def test_a_turn_of_codex_whose_model_has_refused_is_a_failure(lab):
    agent = Agent(lab, "codex")
    done = agent.run([], Fail(400, "No such model"))
    assert "No such model" in done.stderr
    assert done.returncode == 1


def test_a_model_that_codex_lists_with_its_effort_can_be_chosen(lab):
    thread = Agent(lab, "codex").editor().new()
    listed = thread.opened["models"]["availableModels"][0]["modelId"]
    thread.request("session/set_model", modelId=listed).result()
    eventually(lambda: values(thread.options)["model"] == listed.partition("[")[0], "the picker to follow")


def test_what_opencode_starts_for_itself_is_no_job_of_the_users(lab):
    repository(lab.project, {"a": "a\n"})
    agent = Agent(lab, "opencode")
    thread = agent.editor().new()
    for _ in range(5):
        agent.work(thread, agent.shell("echo b >> a"))
    assert thread.updates().notices == []


def test_what_opencode_replays_for_a_fork_reaches_the_editor(lab):
    thread = Agent(lab, "opencode").editor().new()
    thread.say("Hello")
    fork = Thread(thread.editor, thread.editor.open("session/fork", sessionId=thread.id).result()["sessionId"])
    assert fork.wait(lambda updates: updates.said("user_message")) == ["Hello"]
