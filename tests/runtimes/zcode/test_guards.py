"""Deny rules and limits, of which ZCode can keep only some."""

import pytest

from acptree.conformance.model import Call, Pause
from tests.runtimes.zcode.test_permissions import modes_set, pick
from tests.support.editor import values


@pytest.fixture
def secret(zcode):
    return zcode.lab.write(zcode.lab.project / ".env", "KEY=1\n")


def test_a_thread_names_the_rules_that_hold_only_in_part(zcode):
    thread = zcode.open("--deny=read:.env", "--deny=run:cat", "--deny=edit:docs").new()
    thread.say("hello")
    [notice] = thread.updates().notices
    assert "`read:.env`" in notice
    assert "`run:cat`" in notice
    assert "edit:docs" not in notice


@pytest.mark.parametrize(
    ("mode", "rule", "advice"),
    [
        ("full", "run:rm", "--permission=accept-edits"),
        ("accept-edits", "edit:docs", "--permission=ask"),
        ("accept-edits", "tool:Wri*", "--permission=ask"),
    ],
)
def test_a_rule_that_cannot_hold_in_the_starting_mode_is_refused(zcode, mode, rule, advice):
    refusal = zcode.open(f"--permission={mode}", f"--deny={rule}").open("session/new").refusal()
    assert refusal.data["errorType"] == "unguardable"
    assert f"`{rule}`" in refusal.message
    assert advice in refusal.message
    assert zcode.noted("started") == []


def test_the_picker_does_not_lead_out_of_a_rule(zcode):
    thread = zcode.open("--deny=edit:docs").new()
    assert "`edit:docs`" in thread.request("session/set_mode", modeId="edit").refusal().message
    assert values(thread.options)["mode"] == "build"
    assert modes_set(zcode) == ["build"]


def test_a_rule_that_is_added_with_full_access_holds_prompts_until_the_mode_asks(zcode):
    thread = zcode.editor().new()
    thread.say("/rules add deny run:touch")
    assert thread.say(zcode.runs("touch made")).error.data["errorType"] == "unguardable"
    assert thread.say("/restart").stop == "end_turn"
    thread.say("/mode ask")
    turn = thread.say(zcode.runs("touch made"))
    assert "`run:touch`" in turn.updates.notices[0]
    assert not (zcode.lab.project / "made").exists()


@pytest.mark.parametrize("call", [Call("Read", {"file_path": ".env"}), Call("Bash", {"command": "cat .env"})])
@pytest.mark.parametrize("then", ["done", [Pause()]], ids=["ends", "goes on"])
def test_a_denied_call_that_runs_unasked_stops_the_turn(zcode, secret, call, then):
    error = zcode.open("--deny=read:.env").new().say(zcode.replies([call], then)).error
    assert error.data["errorType"] == "unguarded"
    assert ".env" in error.message


def test_a_rule_that_was_added_later_stops_a_subagent(zcode, secret):
    thread = zcode.open().new()
    thread.say("/rules add deny read:.env")
    task = zcode.replies([Call("Read", {"file_path": ".env"})], [Pause()])
    error = thread.say(zcode.calls(Agent={"description": "Look", "prompt": task})).error
    assert error.data["errorType"] == "unguarded"
    assert zcode.noted("subagent") == ["cancelled"]


def test_calls_that_break_no_rule_or_are_refused_stop_nothing(zcode, secret):
    calls = [Call("Bash", {"command": "ls"}), Call("Bash", {"command": "rm .env"})]
    assert zcode.open("--deny=run:rm").new().say(zcode.replies(calls, "done")).stop == "end_turn"
    assert secret.exists()


def test_zcode_is_not_told_to_stop_asking_while_there_is_a_deny_rule(zcode):
    editor = zcode.open("--deny=run:rm")
    editor.answer = lambda _: pick("allow_once")
    editor.new().say(zcode.runs("touch made"))
    assert "allow_project" not in [option["optionId"] for option in editor.question()["params"]["options"]]


def test_a_limit_on_cost_is_refused(zcode):
    refusal = zcode.open("--max-cost=1").open("session/new").refusal()
    assert refusal.data["errorType"] == "unguardable"
    assert "--max-time" in refusal.message


@pytest.mark.full
def test_a_run_that_approves_nothing_asks_in_a_thread_that_was_accepting_edits(zcode):
    thread = zcode.open().new()
    thread.choose("mode", "edit")
    thread.say("hello")
    thread.close()
    done = zcode.run(zcode.calls(Write={"file_path": "made", "content": "x"}), "--session", thread.id, "--approve=none")
    assert done.returncode == 5
    assert not (zcode.lab.project / "made").exists()
