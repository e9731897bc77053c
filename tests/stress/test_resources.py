"""A full disk, a read-only home, a file cut short, no descriptors left: a clear error, and nothing stored is lost."""

import errno
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.simulation.stage import faults_of
from tests.support import lab as harness
from tests.support.editor import Stdio
from tests.support.lab import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs mount namespaces and prlimit")

SMALL_HOME = 'cp -a "$HOME" "$HOME.seed" && mount -t tmpfs -o size=1m none "$HOME" && cp -a "$HOME.seed/." "$HOME"'
READ_ONLY_HOME = 'mount --bind "$HOME" "$HOME" && mount -o remount,bind,ro "$HOME"'
NO_DESCRIPTORS = "too many open files|EMFILE"

# A limit fails only the open that needs more descriptors than any before it. This fails any one open: the next, once a
# file named after the process is there, that is reached by a way on which none has failed yet.
FAILING_OPENS = """
import errno, os, sys

failed = set()

def way_here():
    frame = sys._getframe()
    while frame:
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back

def hook(event, arguments):
    if event not in ("open", "os.scandir", "os.listdir") or isinstance(arguments[0], int):
        return
    way = tuple(way_here())
    if way in failed:
        return
    try:
        os.unlink(os.path.join(os.path.dirname(__file__), str(os.getpid())))
    except FileNotFoundError:
        return
    failed.add(way)
    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE), arguments[0])

sys.addaudithook(hook)
"""


@pytest.fixture
def mounted(rig, monkeypatch):
    """Starts an editor whose adapter has a mount namespace of its own, in which a command has run first."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this system gives no mount namespaces")

    def start(mount):
        prefix = [*unshare, "sh", "-c", f'{mount} && exec "$@"', "sh"]
        with monkeypatch.context() as patch:
            patch.setattr(harness, "Stdio", lambda command, *rest: Stdio([*prefix, *command], *rest))
            return rig.editor()

    return start


def saved_thread(rig, editor):
    thread = editor.new()
    assert thread.say(rig.answers("first")).text == "first"
    return thread


def assert_whole(rig, editor, thread, *answers):
    loaded = editor.load(thread.id)
    assert [each for each in answers if each not in loaded.history.text] == []
    assert loaded.say(rig.answers("again")).text == "again"


def assert_works_or_names(call, cause):
    error = call.response().get("error")
    if error:
        assert re.search(cause, error["message"], re.IGNORECASE), error


def test_a_full_disk(rig, mounted):
    editor = mounted(SMALL_HOME)
    thread = saved_thread(rig, editor)
    filler = Path(f"/proc/{editor.adapter.pid}/root{rig.lab.home}/filler")
    with pytest.raises(OSError) as full:
        filler.write_bytes(bytes(2 << 20))
    assert full.value.errno == errno.ENOSPC

    cause = "no space left"
    assert_works_or_names(editor.open("session/new"), cause)
    turn = thread.say(rig.answers("long " * 2000))
    assert re.search(cause, turn.error.message, re.IGNORECASE) if turn.error else turn.stop == "end_turn"
    thread.close()
    assert [row["sessionId"] for row in editor.threads()] == [thread.id]
    assert_works_or_names(editor.start_load(thread.id), cause)
    thread.close()

    filler.unlink()
    # A turn that was called a success must have been stored.
    assert_whole(rig, editor, thread, "first", *([] if turn.error else ["long"]))


@pytest.mark.full
def test_a_read_only_home(rig, mounted):
    thread = saved_thread(rig, rig.editor())
    thread.editor.close()
    editor = mounted(READ_ONLY_HOME)
    for method in ("session/new", "session/load", "session/delete"):
        assert "read-only file system" in editor.open(method, sessionId=thread.id).refusal().message.lower()
    assert_whole(rig, rig.editor(), thread, "first")


def assert_lists_or_names(editor, count):
    listing = editor.request("session/list")
    assert_works_or_names(listing, NO_DESCRIPTORS)
    assert "error" in listing.response() or len(listing.result()["sessions"]) == count


def assert_loads_or_names(thread):
    call = thread.editor.start_load(thread.id)
    assert_works_or_names(call, NO_DESCRIPTORS)
    assert "error" in call.response() or "first" in thread.updates(call.sent_at).text


def assert_opens_or_names(editor):
    call = editor.open("session/new")
    assert_works_or_names(call, NO_DESCRIPTORS)
    if "result" in call.response():
        editor.request("session/close", sessionId=call.result()["sessionId"]).result()


def test_no_descriptors_left(rig):
    editor = rig.editor()
    closed = saved_thread(rig, editor)
    working = saved_thread(rig, editor)
    closed.close()
    adapter = psutil.Process(editor.adapter.pid)
    usual = adapter.rlimit(resource.RLIMIT_NOFILE)
    used = set(map(int, os.listdir(f"/proc/{adapter.pid}/fd")))

    # Only the standard streams fit under this limit, whatever is closed in the background.
    adapter.rlimit(resource.RLIMIT_NOFILE, (3, usual[1]))
    for call in (editor.open("session/new"), editor.start_load(closed.id)):
        assert re.search(NO_DESCRIPTORS, call.refusal().message, re.IGNORECASE), call.refusal().message

    # With a few to spare it is the pipes that fail, unless the background has just freed enough.
    free = [number for number in range(100) if number not in used]
    for limit in (3, *free[:10]):
        adapter.rlimit(resource.RLIMIT_NOFILE, (limit, usual[1]))
        assert_opens_or_names(editor)
        assert_loads_or_names(closed)
        closed.close()
        assert_lists_or_names(editor, 2)
        assert_loads_or_names(working)
        assert working.say(rig.answers("fine")).text == "fine"
    adapter.rlimit(resource.RLIMIT_NOFILE, usual)
    eventually(lambda: adapter.num_fds() <= len(used), "the descriptors to be closed")
    assert_whole(rig, editor, closed, "first")


@pytest.mark.full
@pytest.mark.timeout(300)
@pytest.mark.parametrize("asked", ["list", "load", "load again", "new"])
def test_no_descriptor_for_each_open_in_turn(rig, asked):
    folder = rig.lab.write(rig.lab.folder / "failing/sitecustomize.py", FAILING_OPENS).parent
    editor = rig.editor(env={"PYTHONPATH": str(folder)})
    thread = saved_thread(rig, editor)
    armed = folder / str(editor.adapter.pid)
    rounds = 0
    # The round that leaves the file in place has met no open that has not failed before.
    while not armed.exists():
        rounds += 1
        if asked != "load again":
            thread.close()
        armed.touch()
        if asked == "list":
            assert_lists_or_names(editor, 1)
        elif asked == "new":
            assert_opens_or_names(editor)
        else:
            assert_loads_or_names(thread)
    armed.unlink()
    assert rounds > 1 or asked == "load again"  # Some engines tell an open thread's history from their memory.
    assert_whole(rig, editor, thread, "first")


def test_a_session_file_cut_anywhere_keeps_every_whole_entry():
    async def scene(stage, editor):
        thread = (await editor.open())["result"]["sessionId"]
        await editor.works(thread)
        await editor.works(thread)
        await editor.call("session/close", thread)
        [file] = stage.folder.glob("session_*.jsonl")
        whole = file.read_bytes()
        for size in range(0, len(whole), 7):
            cut = whole[:size]
            file.write_bytes(cut)
            heard = len(editor.heard)
            response = await editor.open(thread)
            shown = [each for each in editor.heard[heard:] if "_message_chunk" in str(each)]
            shown = [each for each in shown if "was interrupted" not in str(each)]
            if b"}" in cut:
                assert len(shown) == (whole[: size + 1].count(b"\n") - 1), (size, response)
            elif cut:
                assert str(file) in response["error"]["message"]
            else:
                await editor.works(thread)  # This editor is shown a notice only in a turn.
                assert "The beginning of this thread's file is missing" in str(editor.heard[heard:])
            await editor.call("session/close", thread)
            assert file.read_bytes() == cut or not cut

    assert faults_of(scene, 0) == []
