"""Each limit against each real agent."""

import sys

import pytest

from acptree.conformance.model import Finish, Pause, Text
from tests.support.agents import AGENTS, Agent, answering

pytestmark = [pytest.mark.full, pytest.mark.offline]


@pytest.fixture(params=AGENTS)
def agent(request, lab):
    agent = Agent(lab, request.param)
    if agent.name == "opencode":
        priced = '"cost": {"input": 4, "output": 4}, "limit"'
        lab.env["OPENCODE_CONFIG_CONTENT"] = lab.env["OPENCODE_CONFIG_CONTENT"].replace('"limit"', priced)
    return agent


def spend(agent):
    """Have each of ten steps cost about 10 cents, and add a line to the file `steps`."""

    def script(request):
        if request.tools and len(request.results) < 10:
            return [agent.shell("echo >> steps"), Finish(input_tokens=30_000)]
        return [Text("done")]

    agent.lab.model.script = script


def test_a_command_past_the_memory_limit_is_ended(agent):
    hog = f"{sys.executable} -c 'import time; held = b\"x\" * 300_000_000; time.sleep(8)' && touch survived"
    done = agent.run(["--max-memory=100M", "--approve=all"], agent.shell(f"sleep 1; {hog}"))
    assert not (agent.lab.project / "survived").exists()
    assert done.returncode == 3


def test_a_command_past_the_limit_on_processes_is_ended(agent):
    forks = "sleep 1; for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 8 & done; wait; touch survived"
    done = agent.run(["--max-processes=8", "--approve=all"], agent.shell(forks))
    assert not (agent.lab.project / "survived").exists()
    assert done.returncode == 3


def test_a_limit_does_not_end_the_hook_that_holds_a_call_back(lab):
    agent = Agent(lab, "codex")
    kept = lab.write(lab.project / "kept", "kept")
    lab.script["Work"] = [[agent.shell("rm kept"), agent.shell("sleep 60 & sleep 60 & wait")], "done"]
    editor = agent.editor("--permission=ask", "--allow=run:sleep", "--allow=run:wait", "--max-processes=1")
    thread = editor.new()
    turn = thread.start("Work")
    question = editor.question()
    thread.wait(lambda updates: any("--max-processes" in each for each in updates.notices), "the limit")
    editor.answer = answering("reject_once")
    editor.reply(question, editor.answer(question))
    assert not any("hook_command" in each for each in turn.end().updates.notices)
    assert kept.exists()


def test_a_turn_past_the_time_limit_is_stopped(agent):
    assert agent.run(["--max-time=8"], Pause()).returncode == 3


def test_a_cost_limit_holds_or_says_at_the_start_how_far(agent):
    spend(agent)
    done = agent.run(["--max-cost=0.25", "--approve=all"])
    steps = agent.lab.project / "steps"
    if agent.name == "codex":
        assert "reports no cost" in done.stderr
        assert not steps.exists()
        return
    assert done.returncode == 3
    if agent.name == "opencode":
        assert "only at the end of a turn" in done.stderr
    else:
        assert len(steps.read_text()) <= 3


def test_a_load_buys_no_turn_past_the_cost_limit(agent):
    if agent.name == "codex":
        pytest.skip("Codex reports no cost.")
    spend(agent)
    flags = ["--max-cost=0.25", "--approve=all", "--name=job"]
    agent.run(flags)
    before = len(agent.lab.model.requests)
    assert agent.run(flags).returncode == 3
    assert [request for request in agent.lab.model.requests[before:] if request.tools] == []


def test_a_raised_budget_buys_only_the_difference_from_claude(lab):
    agent = Agent(lab, "claude")
    spend(agent)
    thread = agent.editor("--max-cost=0.25", "--permission=full").new()
    assert thread.say("Work").error.data["errorType"] == "costLimit"
    thread.say("/budget 0.65")
    assert thread.say("Go on").error.data["errorType"] == "costLimit"
    assert "$0.72" in thread.say("/budget").text


def test_a_live_thread_of_codex_is_not_loaded_with_a_cost_limit(lab, threads):
    agent = Agent(lab, "codex")
    thread = agent.editor("--durable").new()
    refusal = agent.editor("--durable", "--max-cost=0.25").start_load(thread.id).refusal()
    assert "reports no cost" in refusal.message


def stalling(lab, agent):
    lab.script["Stall"] = [[Text("stalling"), Pause()]]
    thread = agent.editor("--durable").new()
    thread.start("Stall")
    thread.wait(lambda updates: "stalling" in updates.text)
    return thread


def test_a_turn_of_opencode_says_how_far_the_cost_limit_of_a_load_holds(lab, threads):
    agent = Agent(lab, "opencode")
    loaded = agent.editor("--durable", "--max-cost=0.25").load(stalling(lab, agent).id)
    loaded.wait(lambda updates: any("at the end of a turn" in each for each in updates.notices), "the warning")


def test_a_load_with_a_cost_limit_that_would_not_bind_claudes_turn_is_refused(lab, threads):
    agent = Agent(lab, "claude")
    refusal = agent.editor("--durable", "--max-cost=0.25").start_load(stalling(lab, agent).id).refusal()
    assert refusal.data["errorType"] == "unguardable"


def test_a_turn_that_claude_begins_with_a_budget_that_has_since_been_lowered_is_stopped(lab, threads):
    agent = Agent(lab, "claude")
    background = agent.profile.tools["background"].call(COMMAND="until [ -e go ]; do sleep 0.1; done")
    lab.teach({"Begin": [[background], "started"], "task-notification": [[Pause()]]})
    thread = agent.editor("--durable", "--permission=full").new()
    thread.say("Begin")
    loaded = agent.editor("--durable", "--permission=full", "--max-cost=5").load(thread.id)
    (lab.project / "go").touch()
    loaded.wait(lambda updates: any("the lower limit on cost" in each for each in updates.notices), "the stop")


def test_a_thread_says_that_its_limits_do_not_reach_into_tmux(lab):
    agent = Agent(lab, "pi")
    done = agent.run(["--max-processes=50"], agent.shell("false && tmux new -d make"))
    assert "tmux may escape --max-processes" in done.stderr
