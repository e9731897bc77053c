"""Real pi: what pi's terminal adds to a thread costs it no turn and no choice."""

import pytest

from acptree.conformance.model import Call
from tests.runtimes.pi.test_history import conversation, left_open_in_terminal
from tests.support.lab import eventually

pytestmark = pytest.mark.full

PLAIN = ("pi", "--no-spare")


@pytest.mark.parametrize("killed", ["adapter", "pi"])
def test_a_stale_terminal_does_not_take_an_interrupted_turn_from_the_thread(lab, killed):
    lab.script["interrupted"] = [[Call("bash", {"command": "touch began; sleep 600"})]]
    editor = lab.editor(*PLAIN)
    thread = editor.new()
    thread.say("first")
    terminal = left_open_in_terminal(lab)
    turn = thread.start("interrupted")
    eventually((lab.project / "began").exists, "the tool")
    [engine] = lab.engines(editor)
    if killed == "adapter":
        editor.adapter.kill()
        eventually(lambda: not engine.is_running(), "pi to exit")
        editor = lab.editor(*PLAIN)
    else:
        engine.kill()
        turn.end()
    terminal("theirs")
    loaded = editor.load(thread.id)
    assert loaded.history.said("user_message") == ["first", "interrupted"]
    loaded.say("next")
    assert conversation(lab) == ["first", "interrupted", "next"]
