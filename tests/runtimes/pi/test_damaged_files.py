"""Real pi: what a thread had survives a full disk and a deleted file, or the user is told at once."""

import resource
import shutil
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from acptree.conformance.model import Call
from tests.runtimes.pi.test_history import conversation, file_of
from tests.runtimes.pi.test_sleep import until_asleep
from tests.support.editor import Thread
from tests.support.lab import eventually

# A limit on the size of files stands in for a full disk, which would send no signal.
NO_SIGNAL = {"NODE_OPTIONS": "--import=data:text/javascript,process.on('SIGXFSZ',()=>{})"}


@contextmanager
def full_disk(lab, editor, room=60):
    """Leave pi room for half a line, as a full disk does."""
    [pi] = lab.engines(editor)
    before = pi.rlimit(resource.RLIMIT_FSIZE)
    pi.rlimit(resource.RLIMIT_FSIZE, (file_of(lab).stat().st_size + room, before[1]))
    yield
    with suppress(psutil.NoSuchProcess):
        pi.rlimit(resource.RLIMIT_FSIZE, before)


def begun(lab, *flags):
    thread = lab.editor("pi", "--no-spare", *flags, env=NO_SIGNAL).new()
    thread.say("first")
    return thread


def reloaded(thread):
    thread.close()
    return thread.editor.load(thread.id)


def test_a_full_disk_costs_no_turn(lab):
    thread = begun(lab)
    with full_disk(lab, thread.editor):
        assert thread.say("/name A name").error
    assert thread.say("second").error is None
    assert reloaded(thread).history.said("user_message") == ["first", "second"]


@pytest.mark.full
def test_the_model_has_its_turns_after_a_full_disk_in_mid_turn_and_a_sleep(lab):
    lab.extension(
        """pi.on("tool_call", () => { try { pi.appendEntry("note", { text: "x".repeat(9999) }); } catch {} });"""
    )
    disk = ExitStack()

    def fill(_):
        disk.enter_context(full_disk(lab, thread.editor, room=3000))
        return [Call("bash", {"command": "touch began; until [ -e go ]; do sleep 0.05; done"})]

    lab.script["second"] = [fill, "done"]
    thread = begun(lab, "--idle-timeout=2")
    turn = thread.start("second")
    eventually((lab.project / "began").exists, "the command")
    disk.close()
    (lab.project / "go").touch()
    [notice] = turn.end().updates.notices
    assert "mended" in notice
    until_asleep(lab, thread.editor)
    thread.say("third")
    assert conversation(lab) == ["first", "second", "third"]


@pytest.mark.full
def test_a_turn_on_a_full_disk_fails_and_costs_no_other(lab):
    thread = begun(lab)
    with full_disk(lab, thread.editor):
        assert thread.say("while full").error
    thread.say("/restart")
    thread.say("second")
    assert reloaded(thread).history.said("user_message") == ["first", "second"]


@pytest.mark.full
def test_a_full_disk_is_not_blamed_on_the_model(lab):
    thread = begun(lab)
    with full_disk(lab, thread.editor):
        error = thread.say("while full").error
    assert error.data["errorType"] == "system"
    assert "The model failed" not in error.message


@pytest.mark.full
def test_the_first_turn_outlives_the_deletion_of_the_sessions_folder(lab):
    def delete(_):
        shutil.rmtree(lab.agent_folder / "sessions")
        return "gone"

    lab.script["first"] = [delete]
    thread = begun(lab)
    assert thread.say("second").error is None
    assert reloaded(thread).history.said("user_message") == ["first", "second"]


def test_a_file_that_is_deleted_under_an_open_thread_is_written_again(lab):
    thread = begun(lab)
    file_of(lab).unlink()
    [notice] = thread.say("second").updates.notices
    assert "deleted" in notice
    assert reloaded(thread).history.said("user_message") == ["first", "second"]


@pytest.mark.full
def test_a_file_that_is_deleted_during_a_turn_is_written_again_in_that_turn(lab):
    lab.script["second"] = [lambda _: file_of(lab).unlink() or "gone"]
    thread = begun(lab)
    assert len(thread.say("second").updates.notices) == 1
    thread.editor.adapter.kill()
    assert lab.editor().load(thread.id).history.said("user_message") == ["first", "second"]


@pytest.mark.full
@pytest.mark.parametrize("way", ["--sleep-after=1.5", "--idle-timeout=1.5", "/restart"])
@pytest.mark.parametrize("damage", ["deleted", "emptied", "a line is spoilt"])
def test_a_process_is_given_up_only_once_its_file_holds_what_it_holds(lab, way, damage):
    thread = begun(lab, *([] if way == "/restart" else [way]))
    file = file_of(lab)
    if damage == "deleted":
        file.unlink()
    elif damage == "emptied":
        file.write_bytes(b"")
    else:
        file.write_bytes(file.read_bytes().replace(b'"first"', b'"first '))
    if way == "/restart":
        thread.say(way)
    else:
        until_asleep(lab, thread.editor)
    thread.say("second")
    assert conversation(lab) == ["first", "second"]
    assert len(thread.updates().notices) == 1


@pytest.mark.full
def test_a_file_that_cannot_be_written_again_is_reported_and_keeps_its_thread_awake(lab):
    thread = begun(lab, "--sleep-after=1")
    [pi] = lab.engines(thread.editor)
    file = file_of(lab)
    file.unlink()
    file.mkdir()
    thread.wait(lambda updates: any("only in pi's memory" in notice for notice in updates.notices))
    assert pi.is_running()
    file.rmdir()
    until_asleep(lab, thread.editor)
    thread.say("second")
    assert conversation(lab) == ["first", "second"]


@pytest.mark.full
def test_a_load_says_that_the_file_has_been_deleted(lab):
    thread = begun(lab)
    thread.close()
    file_of(lab).unlink()
    [notice] = thread.editor.load(thread.id).wait(lambda updates: updates.notices)
    assert "has been deleted" in notice


@pytest.mark.full
def test_a_load_keeps_the_turns_on_both_sides_of_a_line_that_cannot_be_read(lab):
    thread = begun(lab)
    thread.say("second")
    thread.say("third")
    thread.close()
    file_of(lab).write_bytes(file_of(lab).read_bytes().replace(b'"second"', b'"second'))
    loaded = thread.editor.load(thread.id)
    assert loaded.history.said("user_message") == ["first", "third"]
    loaded.say("fourth")
    assert conversation(lab) == ["first", "third", "fourth"]
    assert "could not be read" in Thread(thread.editor, thread.id).updates().notices[0]


def closed_after_three_turns(lab, version=1):
    thread = lab.editor("pi", "--no-spare", version=version).new()
    for prompt in ("first", "second", "third"):
        thread.say(prompt)
    thread.close()
    return thread


def spoil(lab, text):
    file_of(lab).write_bytes(file_of(lab).read_bytes().replace(f'"{text}"'.encode(), f'"{text}'.encode()))


def gaps_told(editor, thread_id):
    """Take a turn, and count the notices of unreadable lines that the thread has given this editor."""
    thread = Thread(editor, thread_id)
    thread.say("fourth")
    return sum("could not be read" in notice for notice in thread.updates().notices)


@pytest.mark.full
def test_a_load_says_that_the_first_entries_cannot_be_read(lab):
    thread = closed_after_three_turns(lab)
    header, *lines = file_of(lab).read_bytes().splitlines(keepends=True)
    second = next(number for number, line in enumerate(lines) if b'"second"' in line)
    file_of(lab).write_bytes(b"".join([header, b"\0" * 512 + b"\n", *lines[second:]]))
    thread.editor.load(thread.id)
    assert gaps_told(thread.editor, thread.id) == 1


@pytest.mark.full
def test_a_load_tells_of_a_gap_that_a_failed_load_has_found(lab):
    thread = closed_after_three_turns(lab)
    spoil(lab, "second")
    settings = lab.agent_folder / "settings.json"
    good = settings.read_text()
    settings.write_text("{")
    thread.editor.start_load(thread.id).refusal()
    settings.write_text(good)
    thread.editor.load(thread.id)
    assert gaps_told(thread.editor, thread.id) == 1


@pytest.mark.full
def test_a_gap_is_no_longer_told_after_a_turn(lab):
    thread = closed_after_three_turns(lab)
    spoil(lab, "second")
    thread.editor.load(thread.id).say("go on")
    reloaded(thread)
    assert gaps_told(thread.editor, thread.id) == 1


@pytest.fixture
def fork_after_a_gap(lab):
    """A fork at the third prompt of a thread whose second cannot be read."""
    thread = closed_after_three_turns(lab, version=2)
    cursor = thread.updates().of("cursor_update")[-1]["cursorId"]
    spoil(lab, "second")
    opened = thread.editor.open("session/fork", sessionId=thread.id, cursorId=cursor).result()
    return Thread(thread.editor, opened["sessionId"])


@pytest.mark.full
def test_a_fork_at_a_prompt_keeps_the_turns_before_a_gap(lab, fork_after_a_gap):
    fork_after_a_gap.say("fourth")
    assert conversation(lab) == ["first", "fourth"]


@pytest.mark.full
def test_a_fork_at_a_prompt_tells_of_a_gap(fork_after_a_gap):
    assert gaps_told(fork_after_a_gap.editor, fork_after_a_gap.id) == 1
