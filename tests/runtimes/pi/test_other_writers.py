"""Real pi: what pi's terminal adds to a thread costs it no turn and no choice."""

import pytest

from acptree.conformance.model import Call
from tests.runtimes.pi.test_history import conversation, in_terminal, left_open_in_terminal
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


def held_in_a_switch(lab, event, env=None):
    """Return a thread and its turn, which is taking in a terminal's turn until the file `go` exists."""
    lab.extension(
        f"""pi.on("{event}", async ({{ reason }}) => {{
          if (reason !== "resume") return;
          const {{ existsSync, writeFileSync }} = process.getBuiltinModule("fs");
          writeFileSync("began", "");
          while (!existsSync("go")) await new Promise((done) => setTimeout(done, 20));
        }});"""
    )
    thread = lab.editor(*PLAIN, env=env).new()
    thread.say("first")
    in_terminal(lab, "theirs")
    turn = thread.start("dropped")
    eventually((lab.project / "began").exists, "the switch")
    return thread, turn


@pytest.mark.parametrize("event", ["session_before_switch", "session_shutdown", "session_start"])
def test_a_prompt_waits_for_the_turns_that_a_cancelled_one_was_taking_in(lab, event):
    thread, turn = held_in_a_switch(lab, event)
    thread.cancel()
    assert turn.end().stop == "cancelled"
    following = thread.start("next")
    thread.editor.threads()
    (lab.project / "go").touch()
    assert following.end().stop == "end_turn"
    assert conversation(lab) == ["first", "theirs", "next"]
    assert thread.updates().said("user_message").count("theirs") == 1


def test_a_switch_that_outlasts_the_time_limit_fails_prompts_until_it_ends(lab):
    thread, turn = held_in_a_switch(lab, "session_shutdown", {"PI_ACP_RPC_TIMEOUT_SECS": "5"})
    assert turn.end().error.data["errorType"] == "rpcTimeout"
    assert thread.say("too early").error.data["errorType"] == "rpcTimeout"
    (lab.project / "go").touch()
    thread.say("next")
    assert conversation(lab) == ["first", "theirs", "next"]
