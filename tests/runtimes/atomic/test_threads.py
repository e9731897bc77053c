"""Threads, and the policy of restarting on the next message."""

import json
import time

from tests.support.editor import Thread, values
from tests.support.fakes.atomic.rig import AtomicRig
from tests.support.lab import NODE, eventually


def kill(lab, editor):
    """Kill the one engine, and wait until the adapter knows."""
    [engine] = lab.engines(editor)
    [keeper] = lab.keepers(editor)
    engine.kill()
    eventually(lambda: not keeper.is_running(), "the adapter to reap the keeper")
    for _ in range(3):
        editor.request("no/such").refusal()


def titles(editor, **params):
    return [row["title"] for row in editor.threads(**params)]


def test_real_pi_is_restarted_by_the_next_message_with_its_history_and_settings(lab):
    rig = AtomicRig(lab)
    editor = rig.editor()
    thread = editor.new()
    first = rig.answers("remember this")
    failed = rig.stalls()
    thread.choose("model", "lab/org/plain")
    assert thread.say(first).text == "remember this"
    turn = thread.start(failed)
    thread.wait(lambda updates: "working" in updates.text)
    kill(lab, editor)
    assert "killed by SIGKILL" in turn.end().error.message
    assert "Your next message starts Atomic again" in turn.error.message
    time.sleep(0.5)
    assert lab.keepers(editor) == []

    after = thread.say(rig.answers("back"))
    assert after.text == "back"
    assert "started again" in after.updates.notices[0]
    request = lab.model.requests[-1]
    assert request.model == "org/plain"
    assert "remember this" in [each.text for each in request.messages]
    assert rig.times_seen(failed) == 1

    # pi cannot list or delete, as Atomic 0.9.15 cannot.
    assert titles(editor, cwd=editor.cwd) == [first]
    thread.close()
    interrupted = "> This turn was interrupted before the model answered.\n"
    assert editor.load(thread.id).history.said("agent_message") == ["remember this", interrupted, "back"]
    assert len(list(lab.agent_folder.glob("sessions/*/*"))) == 1
    thread.request("session/delete").result()
    assert editor.threads() == []
    assert list(lab.agent_folder.glob("sessions/*/*")) == []


def test_only_a_load_asks_for_recovery_and_a_restart_keeps_the_settings(fake):
    editor = fake.editor("--", "--approve")
    thread = editor.new()
    thread.choose("model", "mock/two")
    thread.choose("thought_level", "high")
    kill(fake.lab, editor)
    assert thread.say("hello").text == "Noted."
    assert values(thread.options) == {"model": "mock/two", "thought_level": "high"}
    assert fake.starts[1][-3:] == ["--session", thread.id, "--approve"]
    editor.close()

    # After a restart of the adapter a thread works at once, loaded or not.
    editor = fake.editor()
    assert Thread(editor, thread.id).say("again").text == "Noted."
    assert fake.sent("start_pending_recovery") == []
    thread = Thread(editor, thread.id)
    thread.close()
    assert editor.load(thread.id).history.said("user_message") == ["hello", "again"]
    editor.wait(lambda: fake.sent("start_pending_recovery"), "the recovery")

    kill(fake.lab, editor)
    assert editor.load(thread.id).history.said("user_message") == ["hello", "again"]
    editor.wait(lambda: len(fake.sent("start_pending_recovery")) == 2, "the recovery")


def test_a_restart_for_a_changed_setting_is_told_too(fake):
    editor = fake.editor()
    thread = editor.new()
    kill(fake.lab, editor)
    thread.choose("thought_level", "high")
    assert ["started again" in notice for notice in thread.updates().notices[-1:]] == [True]


def test_repeated_failed_starts_end_in_an_error_that_says_what_to_do(fake):
    editor = fake.editor()
    thread = editor.new()
    (fake.folder / "broken").touch()
    kill(fake.lab, editor)
    errors = [thread.say("hello").error for _ in range(7)]
    assert "Failed to load extension" in errors[-1].message
    assert "failed to start 5 times in 60 s. Type /restart" in errors[-1].message
    assert len(fake.starts) == 6
    assert {error.data["delivered"] for error in errors[1:]} == {False}
    (fake.folder / "broken").unlink()
    thread.say("/restart")
    assert thread.say("back").text == "Noted."
    assert fake.prompts == ["back"]


def test_the_list_goes_through_a_live_process_and_never_shows_an_empty_thread(fake):
    editor = fake.editor()
    assert editor.threads(cwd=editor.cwd) == []
    assert len(fake.starts) == 1
    one = editor.new()
    two = editor.new()
    _ = editor.new()
    one.say("Fix  the\nlogin page")
    two.say("hello")
    two.request("session/set_title", title="Greetings").result()
    assert titles(editor, cwd=editor.cwd) == titles(editor) == ["Greetings", "Fix the login page"]
    one.request("session/delete").result()
    assert titles(editor) == ["Greetings"]
    assert len(fake.starts) == 4
    assert editor.start_load(one.id).refusal().code == -32002
    assert two.say("still here").text == "Noted."

    elsewhere = fake.lab.folder / "elsewhere"
    elsewhere.mkdir()
    assert "belongs to" in editor.start_load(two.id, cwd=str(elsewhere)).refusal().message
    assert "another acptree" in fake.editor().start_load(two.id).refusal().message
    two.close()
    editor.new(cwd=str(elsewhere)).say("over here")
    assert titles(editor, cwd=str(elsewhere)) == ["over here"]
    assert titles(editor) == ["over here", "Greetings"]


def test_threads_from_atomic_s_terminal_are_paged_loaded_and_deleted(fake):
    editor = fake.editor()
    for number in range(60):
        entry = {"id": "e0", "type": "message", "message": {"role": "user", "content": f"Task {number}"}}
        fake.lab.write(fake.folder / f"t{number}.session", f"{json.dumps({'cwd': editor.cwd})}\n{json.dumps(entry)}\n")
    thread = editor.load("t7")
    assert thread.history.said("user_message") == ["Task 7"]
    thread.say("more")
    thread.close()
    first = editor.request("session/list", cwd=editor.cwd).result()
    rest = editor.request("session/list", cwd=editor.cwd, cursor=first["nextCursor"]).result()
    assert len(first["sessions"]) == 50
    assert first["sessions"][0]["title"] == "Task 7"
    assert "nextCursor" not in rest
    assert len({row["sessionId"] for row in first["sessions"] + rest["sessions"]}) == 60
    assert len(fake.starts) == 3

    editor.request("session/delete", sessionId="t8").result()
    assert not (fake.folder / "t8.session").exists()
    (fake.folder / "t7.session").unlink()
    assert editor.start_load("t7").refusal().code == -32002
    (fake.folder / "broken").touch()
    assert "Failed to load extension" in editor.request("session/list").refusal().message


def test_version_0_10_compacts_and_replays_the_history_from_before_that(fake):
    editor = fake.editor(quirks=["0.10"])
    thread = editor.new()
    long = "é" * 3000
    thread.say(long)
    compacted = thread.say("/compact the names")
    assert compacted.updates.of("compaction_update")[-1]["summary"][0]["text"] == "Kept: the names"
    thread.wait(lambda updates: updates.of("usage_update")[-1]["used"] == 120)
    thread.say("after")
    thread.close()
    assert editor.load(thread.id).history.said("user_message") == [long, "after"]


def test_listing_threads_runs_none_of_the_users_extensions(lab):
    body = 'process.getBuiltinModule("fs").writeFileSync("ran", "");'
    lab.extension(body)
    named = lab.write(lab.folder / "named.js", f"export default function () {{ {body} }}")
    assert AtomicRig(lab).editor("--", "-e", str(named)).threads(cwd=str(lab.project)) == []
    assert not (lab.project / "ran").exists()


def test_a_run_that_atomic_never_settles_after_its_token_limit_still_ends(fake):
    thread = fake.editor().new()
    assert thread.say("Ramble").stop == "max_tokens"
    assert thread.say("Hello").text.endswith("Noted.")


def test_a_node_that_is_slow_to_say_its_version_holds_up_no_other_request(lab):
    waits = f'touch "{lab.folder}/asked"; until [ -e "{lab.folder}/go" ]; do sleep 0.05; done'
    node = lab.write(lab.folder / "node", f'#!/bin/sh\n[ "$1" != --version ] || {{ {waits}; }}\nexec "{NODE}" "$@"\n')
    node.chmod(0o755)
    editor = AtomicRig(lab).editor(f"--node={node}")
    listing = editor.request("session/list", cwd=editor.cwd)
    eventually((lab.folder / "asked").exists, "Node to be asked")
    editor.request("no/such_method").refusal()
    (lab.folder / "go").touch()
    assert listing.result()["sessions"] == []
