"""Real agents: a thread that is continued has the guards that it was given before."""

import pytest

from tests.cli.test_run_among_others import PI, STALL, TOUCH
from tests.cli.test_run_unattended import finish, run, start
from tests.support.agents import Agent
from tests.support.lab import eventually
from tests.support.projects import bash

pytestmark = pytest.mark.full

DENY = "--deny=run:touch"


@pytest.mark.parametrize("engine", ["pi", pytest.param("claude", marks=pytest.mark.offline)])
@pytest.mark.parametrize("flags", [(), ("--detach",)], ids=["attached", "detached"])
def test_rules_the_sandbox_and_a_check_hold_in_a_continued_thread(lab, threads, engine, flags):
    agent = Agent(lab, engine)
    lab.script["Go on"] = [[agent.shell("touch made")], [agent.shell("echo > inside; echo > ~/outside")], "done"]
    run(lab, engine, "hello", "--name=a", DENY, "--sandbox", "--until=echo checked >> checks")
    run(lab, engine, "Go on", "--name=a", "--approve=all", *flags)
    threads("wait", "a")
    assert not (lab.project / "made").exists()
    assert (lab.project / "inside").exists()
    assert not (lab.home / "outside").exists()
    assert (lab.project / "checks").read_text().split() == ["checked"] * 2


def test_every_limit_is_in_force_again(lab, threads):
    limits = ("--max-memory=1.3G", "--max-processes=50", "--max-time=1h", "--max-cost=2.5")
    run(lab, PI, "hello", "--name=a", *limits, "--silence-limit=5m")
    said = run(lab, PI, "again", "--name=a").stderr
    assert "--max-processes 50 --max-time 3600 --max-cost 2.5 --silence-limit 300" in said
    assert "keeps its earlier --max-memory 1331.19" in said
    assert "no longer" not in said


def test_a_thread_past_its_cost_limit_stays_there_until_a_flag_raises_that(lab):
    run(lab, PI, "hello", "--name=a", "--max-cost=0.0000001")
    assert run(lab, PI, "again", "--name=a").returncode == 3
    assert run(lab, PI, "again", "--name=a", "--max-cost=5").returncode == 0


def test_the_limit_on_turns_goes_with_the_check(lab):
    run(lab, PI, "hello", "--name=a", "--until=false", "--max-turns=2")
    assert "after 2 turns" in run(lab, PI, "again", "--name=a").stderr


def test_a_flag_takes_a_guard_back_for_good(lab):
    run(lab, PI, "hello", "--name=a", "--sandbox", "--deny=host:example.invalid", "--until=false", "--max-turns=1")
    done = run(lab, PI, "again", "--name=a", "--no-sandbox", "--until=off")
    assert done.returncode == 0
    assert "no longer has its earlier --deny host:example.invalid --sandbox --until false" in done.stderr
    assert "earlier" not in run(lab, PI, "again", "--name=a").stderr


def test_deny_rules_add_up(lab):
    lab.script["touch"] = TOUCH
    run(lab, PI, "hello", "--name=a", DENY)
    run(lab, PI, "again", "--name=a", "--deny=run:rm")
    run(lab, PI, "touch", "--name=a")
    assert not (lab.project / "made").exists()


def test_a_run_that_waits_for_the_first_run_of_its_name_gets_its_guards(lab):
    lab.script["stall"] = STALL
    lab.script["touch"] = TOUCH
    first = start(lab, "run", PI, "stall", "--name=a", DENY)
    eventually(lambda: lab.times_asked("stall"), "the first run")
    second = start(lab, "run", PI, "touch", "--name=a")
    first.kill()
    finish(first)
    finish(second)
    assert lab.times_asked("touch")
    assert not (lab.project / "made").exists()


def test_an_editor_that_loads_a_runs_thread_has_its_guards(lab):
    lab.script["touch"] = TOUCH
    thread_id = run(lab, PI, "hello", DENY).stderr.split()[-1]
    lab.editor(*PI.split()).load(thread_id).say("touch")
    assert not (lab.project / "made").exists()


def test_a_run_that_continues_an_editors_thread_has_its_guards(lab):
    lab.script["touch"] = TOUCH
    editor = lab.editor(*PI.split(), DENY)
    thread = editor.new()
    thread.say("hello")
    editor.close()
    assert run(lab, PI, "touch", "--session", thread.id).returncode == 0
    assert not (lab.project / "made").exists()


def test_an_editors_thread_follows_the_flags_that_its_entry_has_now(lab):
    lab.script["make"] = [[bash("touch made")], "done"]
    editor = lab.editor(*PI.split(), DENY)
    thread = editor.new()
    thread.say("hello")
    editor.close()
    lab.editor(*PI.split()).load(thread.id).say("make")
    assert (lab.project / "made").exists()


def test_a_thread_whose_guards_cannot_be_read_is_not_continued(lab, threads):
    run(lab, PI, "hello", "--name=a", DENY)
    [record] = (threads.state / "pi/guards").iterdir()
    record.write_text("{")
    assert str(record) in run(lab, PI, "again", "--name=a").stderr
    assert not lab.times_asked("again")


def test_an_editor_has_the_guards_that_a_run_took_from_its_table(lab):
    lab.script["touch"] = TOUCH
    lab.configure('[run]\ndeny = "run:touch"')
    thread_id = run(lab, PI, "hello").stderr.split()[-1]
    lab.editor(*PI.split()).load(thread_id).say("touch")
    assert not (lab.project / "made").exists()


def test_a_run_follows_its_table_as_that_is_now(lab):
    lab.configure("[run]\nmax-cost = 50")
    thread_id = run(lab, PI, "hello").stderr.split()[-1]
    editor = lab.editor(*PI.split())
    editor.load(thread_id).say("hello")
    editor.close()
    lab.configure("[run]\nmax-cost = 0.0000001")
    assert run(lab, PI, "again", "--session", thread_id).returncode == 3


def test_what_a_durable_thread_has_taken_on_from_a_stricter_entry_is_kept(lab, threads):
    lab.script["touch"] = TOUCH
    thread_id = run(lab, PI, "hello", "--name=a", "--detach").stdout.split()[-1]
    threads("wait", "a")
    editor = lab.editor(*PI.split(), "--durable", DENY)
    editor.load(thread_id)
    editor.close()
    threads("close", "a")
    assert "keeps its earlier --deny run:touch" in run(lab, PI, "touch", "--name=a").stderr


@pytest.mark.offline
def test_a_relay_refuses_a_thread_that_has_a_runs_guards(lab):
    Agent(lab, "claude")
    thread_id = run(lab, "claude", "hello", DENY).stderr.split()[-1]
    editor = lab.editor("agent", "--", "claude-agent-acp")
    editor.problems = editor.faults.copy
    assert "cannot keep" in editor.open("session/load", sessionId=thread_id).refusal().message
