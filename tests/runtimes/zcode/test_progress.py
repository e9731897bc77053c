"""What ZCode does beside the model's answers: recovering a stream, compacting, and checking a goal."""

from acptree.conformance.model import Call, Drop, Pause, Text


def breaks_once(zcode, *steps):
    """Return a prompt whose first answer breaks off after these steps."""
    answers = iter([[*steps, Pause(0.1), Drop()], [Text("whole")]])
    return zcode.replies(lambda _: next(answers))


def test_a_broken_stream_is_told_once_with_its_cause(zcode):
    turn = zcode.editor().new().say(breaks_once(zcode, Text("half")))
    [notice] = turn.updates.notices
    assert "Network connection failed" in notice
    assert "discarded" in notice


def test_the_text_of_a_broken_stream_is_taken_back(zcode):
    turn = zcode.editor(version=2).new().say(breaks_once(zcode, Text("half")))
    assert turn.text == "whole"


def test_a_call_of_a_broken_stream_is_cancelled(zcode):
    turn = zcode.editor(version=2).new().say(breaks_once(zcode, Call("Bash", {"command": "ls"})))
    assert [call["status"] for call in turn.updates.tools] == ["cancelled"]


def test_compact_leaves_no_message(zcode):
    thread = zcode.editor().new()
    thread.say("hello")
    assert thread.say("/compact").text == ""


def test_an_automatic_compaction_is_shown(zcode):
    turn = zcode.open(faults={"compactsFirst": True}).new().say("hello")
    assert [update["status"] for update in turn.updates.of("compaction_update")] == ["in_progress", "completed"]


def test_a_goal_ends_with_its_verdict(zcode):
    turn = zcode.editor().new().say("/goal Ship it")
    assert turn.stop == "end_turn"
    assert turn.updates.notices == ["ZCode finds that the goal is met.\nThe work is there."]
