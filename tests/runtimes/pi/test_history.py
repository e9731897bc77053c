"""Real pi: no stored turn is lost, and history is what happened."""

import json
import subprocess

import pytest

from acptree.conformance.model import Call, Fail
from tests.support.editor import Thread
from tests.support.lab import PI, eventually
from tests.support.rigs import PiRig


def file_of(lab):
    [file] = (lab.agent_folder / "sessions").rglob("*.jsonl")
    return file


def in_terminal(lab, prompt, file=None):
    command = [PI, "--session", file or file_of(lab), "-p", prompt]
    subprocess.run(command, env=lab.env, cwd=lab.project, input=b"", check=True, capture_output=True)


def conversation(lab):
    return [message.text for message in lab.model.requests[-1].messages if message.role == "user"]


def test_turns_added_in_pis_terminal_reach_the_model_and_the_editor_and_stay_in_the_history(lab):
    lab.extension('pi.registerCommand("note", { handler: () => pi.appendEntry("note", {}) });')
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new()
    thread.say("first")
    in_terminal(lab, "second")
    assert thread.say("third").updates.said("user_message") == ["second"]
    assert conversation(lab) == ["first", "second", "third"]

    in_terminal(lab, "fourth")
    thread.choose("thought_level", "high")  # which pi stores, as it does whatever an extension notes
    thread.say("/note")
    thread.close()
    assert editor.load(thread.id).history.said("user_message") == ["first", "second", "third", "fourth"]


def test_a_turn_added_elsewhere_during_one_of_ours_is_reported(lab):
    def meanwhile(_):
        in_terminal(lab, "theirs")
        return [Call("bash", {"command": "true"})]

    lab.script["here"] = [meanwhile, "done"]
    thread = lab.editor("pi", "--no-spare").new()
    thread.say("first")
    thread.say("here")
    [notice] = thread.say("next").updates.notices
    assert "branch of their own" in notice
    assert conversation(lab) == ["first", "here", "next"]


def left_open_in_terminal(lab):
    """A pi that has read the thread as it is now. Call the result to have that one add a turn."""
    copy = lab.folder / "as it was.jsonl"
    copy.write_bytes(file_of(lab).read_bytes())

    def say(prompt):
        size = copy.stat().st_size
        in_terminal(lab, prompt, copy)
        with file_of(lab).open("ab") as file:
            file.write(copy.read_bytes()[size:])

    return say


def test_a_terminal_that_has_not_seen_the_latest_turn_does_not_take_that_from_the_model(lab):
    thread = lab.editor("pi", "--no-spare").new()
    thread.say("first")
    terminal = left_open_in_terminal(lab)
    thread.say("here")
    thread.choose("thought_level", "high")  # which has the file looked at
    terminal("theirs")
    [notice] = thread.say("next").updates.notices
    assert "branch of their own" in notice
    assert conversation(lab) == ["first", "here", "next"]


def test_a_load_that_comes_right_after_a_crash_starts_the_engine_again(lab):
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new()
    [keeper] = lab.keepers(editor)
    [engine] = lab.engines(editor)
    keeper.suspend()  # so that the adapter cannot learn why its output has ended
    engine.kill()
    loading = editor.start_load(thread.id)
    editor.threads()
    keeper.resume()
    loading.result()
    assert thread.say("hello").stop == "end_turn"


def test_the_engine_of_a_killed_adapter_has_finished_writing_before_the_thread_goes_on(lab):
    lab.extension(
        """pi.registerTool({ name: "slow", label: "slow", description: "slow", parameters: { type: "object" },
          execute: async () => {
            process.getBuiltinModule("fs").writeFileSync("began", "");
            await new Promise((done) => setTimeout(done, 1500));
            return { content: [{ type: "text", text: "late" }], details: {} };
          } });"""
    )
    lab.script["first"] = [[Call("slow")], "done"]
    doomed = lab.editor("pi", "--no-spare")
    heir = lab.editor()
    thread = doomed.new()
    [old] = lab.engines(doomed)
    thread.start("first")
    eventually((lab.project / "began").exists, "the tool")
    doomed.adapter.kill()
    again = heir.load(thread.id)
    assert not old.is_running()
    again.say("second")
    again.close()
    assert heir.load(thread.id).history.said("user_message") == ["first", "second"]


@pytest.mark.full
def test_a_thread_opens_once_an_owner_that_is_leaving_has_left(lab, rig):
    leaving = rig.editor()
    heir = rig.editor()
    thread = leaving.new()
    thread.say(rig.runs("(trap '' TERM; exec sleep 600) >/dev/null 2>&1 &"))
    leaving.adapter.stdin.close()
    assert heir.load(thread.id).say(rig.answers("here")).text == "here"


@pytest.mark.full
def test_a_failed_or_interrupted_turn_replays_with_its_cause_and_one_that_was_retried_does_not(lab, version):
    rig = PiRig(lab)
    attempts = iter([[Fail(500, "a passing fault")]])
    lab.script["refused"] = [[Fail(401, "the key has expired")]]
    lab.script["retried"] = [lambda _: next(attempts, None) or [Call("ls")], "fine"]
    editor = rig.editor(version=version)
    thread = editor.new()
    thread.say("refused")
    thread.say("retried")
    prompt = rig.stalls()
    stalled = thread.start(prompt)
    eventually(lambda: rig.times_seen(prompt), "the model to be asked")
    lab.engines(editor)[0].kill()
    stalled.end()
    thread.close()
    assert [text.strip() for _, _, text in editor.load(thread.id).history.messages()] == [
        "refused",
        "> The model failed: 401: the key has expired",
        "retried",
        "fine",
        prompt,
        "> This turn was interrupted before the model answered.",
    ]


def test_a_file_that_was_saved_with_a_byte_order_mark_and_crlf_loads_and_goes_on(lab):
    editor = lab.editor("pi", "--no-spare")
    thread = editor.new()
    thread.say("first")
    thread.close()
    file_of(lab).write_bytes(b"\xef\xbb\xbf" + file_of(lab).read_bytes().replace(b"\n", b"\r\n"))
    editor.load(thread.id).say("second")
    assert conversation(lab) == ["first", "second"]


def test_the_slash_menu_of_a_loaded_thread_does_not_leave_with_the_response(lab):
    editor = lab.editor("pi", "--no-spare")
    stored = editor.new()
    stored.say("first")
    stored.close()
    # The second request waits for the load, and is then answered at once.
    call = editor.start_load(stored.id)
    behind = stored.request("session/set_mode", modeId="full")
    behind.result()
    assert stored.updates(call.sent_at, behind.answered_at).of("available_commands_update") == []
    assert stored.wait(lambda _: stored.updates(call.sent_at).of("available_commands_update"), "the slash menu")


def test_a_long_thread_in_pis_first_format_is_replayed_whole_while_pi_rewrites_its_file(lab):
    prompts = [f"question {number} {'.' * 8000}" for number in range(600)]
    head = {"type": "session", "id": "old", "timestamp": "2025-01-01T00:00:00Z", "cwd": str(lab.project)}
    said = ({"type": "message", "message": {"role": "user", "content": text, "timestamp": 1}} for text in prompts)
    file = lab.write(lab.agent_folder / "sessions/x/1_old.jsonl", "".join(f"{json.dumps(e)}\n" for e in (head, *said)))
    editor = lab.editor()
    editor.reading.clear()
    loading = editor.start_load("old")
    eventually(lambda: b'"version"' in file.read_bytes()[:200], "pi to rewrite the file")
    editor.reading.set()
    loading.result()
    assert Thread(editor, "old").updates().said("user_message") == prompts
