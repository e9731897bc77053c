"""Prompts and cancels that meet an engine which is still at work."""

from acptree.conformance.model import Fail, Pause
from tests.support.lab import eventually


def test_cancel_is_answered_only_when_the_engine_is_idle(zcode):
    thread = zcode.open(faults={"lingerMs": 300, "lacks": "v4/command"}).new()
    turn = thread.start(zcode.stalls())
    thread.wait(lambda updates: "working" in updates.text)
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert thread.say(zcode.answers("fine")).text == "fine"
    assert len(zcode.sent("session/send")) == 2  # so it was never refused as busy


def test_a_prompt_refused_as_busy_or_not_loaded_is_sent_when_that_is_mended(zcode):
    thread = zcode.open("--permission=accept-edits").new()
    for trouble in ({"faults": {"busyOnce": True, "lateRelease": True}}, {"thenEvict": True}):
        thread.say(zcode.calls(Fake=trouble))
        prompt = zcode.answers("fine")
        assert thread.say(prompt).text == "fine"
        assert zcode.times_seen(prompt) == 1
    thread.say(zcode.calls(Fake={"thenEvict": True}))
    assert thread.choose("effort", "low")["mode"] == "edit"
    assert len(zcode.sent("session/resume")) == 2


def test_a_turn_that_the_engine_starts_is_shown_holds_prompts_and_can_be_cancelled(zcode, version):
    thread = zcode.editor(version=version).new()
    thread.say(zcode.calls(Fake={"thenStart": zcode.answers("The build finished.")}))
    thread.wait(lambda updates: "The build finished." in updates.text)

    # Not `say`: a turn that follows ours at once holds its answer.
    thread.start(zcode.calls(Fake={"thenStart": zcode.stalls()}))
    thread.wait(lambda updates: "working" in updates.text)
    prompt = zcode.answers("never")
    waiting = thread.start(prompt)
    thread.cancel()
    assert waiting.end().stop == "cancelled"
    assert zcode.times_seen(prompt) == 0
    assert thread.say(zcode.answers("fine")).updates.said("agent_message")[-1] == "fine"


def test_a_prompt_that_the_engine_queues_behind_its_own_turn_ends_with_its_own_answer(zcode):
    thread = zcode.editor().new()
    thread.say(zcode.calls(Fake={"faults": {"racesPrompt": zcode.replies([Pause(0.1), Fail(500, "not yours")])}}))
    turn = thread.say(zcode.answers("yours"))
    assert turn.stop == "end_turn"
    assert turn.text == "yours"
    assert "not yours" in turn.updates.notices[0]


def test_a_prompt_cancelled_in_the_engines_queue_does_not_run_on(zcode):
    thread = zcode.editor().new()
    thread.say(zcode.calls(Fake={"faults": {"racesPrompt": zcode.stalls()}}))
    turn = thread.start(zcode.stalls())
    thread.wait(lambda updates: "working" in updates.text)
    thread.cancel()
    assert turn.end().stop == "cancelled"
    eventually(lambda: zcode.noted("ended") == ["success", "cancelled", "cancelled"], "both turns to be stopped")
