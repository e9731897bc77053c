"""Real pi: what pi's terminal adds to a thread costs it no turn and no choice."""

import json
import subprocess

import pytest

from acptree.conformance.model import Call
from tests.runtimes.pi.test_history import conversation, file_of, in_terminal, left_open_in_terminal
from tests.runtimes.pi.test_own_choices import FLAGS
from tests.support.editor import values
from tests.support.lab import PI, eventually

pytestmark = pytest.mark.full

PLAIN = ("pi", "--no-spare")


def command_in_terminal(lab, **command):
    """Have another pi do something to the thread that is no prompt."""
    arguments = [PI, "--session", file_of(lab), "--mode", "rpc"]
    pipe = subprocess.PIPE
    with subprocess.Popen(arguments, env=lab.env, cwd=lab.project, stdin=pipe, stdout=pipe, text=True) as pi:
        print(json.dumps(command), file=pi.stdin, flush=True)
        response = next(record for record in map(json.loads, pi.stdout) if record["type"] == "response")
        pi.communicate()
    assert response["success"], response


def choose_in_terminal(lab):
    command_in_terminal(lab, type="set_model", provider="lab", modelId="org/plain")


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


@pytest.mark.parametrize("flags", [PLAIN, FLAGS], ids=["stale terminal", "arguments"])
@pytest.mark.parametrize("way", ["open", "load"])
@pytest.mark.parametrize(("option", "value"), [("model", "lab/org/plain"), ("thought_level", "high")])
def test_a_terminals_turn_leaves_the_editors_choice(lab, flags, way, option, value):
    thread = lab.editor(*flags).new()
    thread.say("first")
    terminal = left_open_in_terminal(lab)
    thread.choose(option, value)
    terminal("theirs")
    if way == "load":
        thread.close()
        thread = thread.editor.load(thread.id)
    thread.say("next")
    assert conversation(lab) == ["first", "theirs", "next"]
    thread.say("/model")  # which asks pi
    assert values(thread.editor.load(thread.id).opened)[option] == value


@pytest.mark.parametrize("way", ["open", "asleep", "load"])
def test_a_later_choice_of_model_in_the_terminal_is_taken_in(lab, way):
    thread = lab.editor(*PLAIN, *(["--sleep-after=0.2"] if way == "asleep" else [])).new()
    thread.choose("model", "lab/org/plain")
    thread.choose("model", "lab/smart")
    thread.say("first")
    if way == "asleep":
        eventually(lambda: not lab.engines(thread.editor), "the sleep")
    choose_in_terminal(lab)
    if way == "load":
        thread.close()
        thread = thread.editor.load(thread.id)
    thread.say("next")
    assert lab.model.requests[-1].model == "org/plain"


def worth_compacting(lab):
    lab.settings(compaction={"keepRecentTokens": 1})
    thread = lab.editor(*PLAIN).new()
    thread.say("first")
    thread.say("second")
    return thread


def test_a_compaction_in_the_terminal_is_taken_in(lab):
    thread = worth_compacting(lab)
    command_in_terminal(lab, type="compact")
    thread.say("next")
    assert "first" not in conversation(lab)


def test_a_stale_terminal_does_not_take_a_compaction_from_the_thread(lab):
    thread = worth_compacting(lab)
    terminal = left_open_in_terminal(lab)
    thread.say("/compact")
    terminal("theirs")
    [notice] = thread.say("next").updates.notices
    assert "branch of their own" in notice
    assert "first" not in conversation(lab)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_restart_keeps_the_model_that_was_chosen_in_the_terminal(lab, threads, is_killed):
    editor = lab.editor(*PLAIN)
    thread = editor.new()
    thread.say("first")
    if is_killed:
        lab.engines(editor)[0].kill()
        eventually(lambda: threads.states() == {thread.id: "down"}, "the exit")
    choose_in_terminal(lab)
    thread.say("/restart")
    assert "`lab/org/plain` (current)" in thread.say("/model").text


def test_a_restart_shows_the_turns_that_were_added_in_the_terminal(lab):
    thread = lab.editor(*PLAIN).new()
    thread.say("first")
    in_terminal(lab, "theirs")
    assert thread.say("/restart").updates.said("user_message") == ["theirs"]
