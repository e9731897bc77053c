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

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs mount namespaces and prlimit")

SMALL_HOME = 'cp -a "$HOME" "$HOME.seed" && mount -t tmpfs -o size=1m none "$HOME" && cp -a "$HOME.seed/." "$HOME"'
READ_ONLY_HOME = 'mount --bind "$HOME" "$HOME" && mount -o remount,bind,ro "$HOME"'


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


def test_a_read_only_home(rig, mounted):
    thread = saved_thread(rig, rig.editor())
    thread.editor.close()
    editor = mounted(READ_ONLY_HOME)
    for method in ("session/new", "session/load", "session/delete"):
        assert "read-only file system" in editor.open(method, sessionId=thread.id).refusal().message.lower()
    assert_whole(rig, rig.editor(), thread, "first")


def test_no_descriptors_left(rig):
    editor = rig.editor()
    closed = saved_thread(rig, editor)
    working = saved_thread(rig, editor)
    closed.close()
    pid = editor.adapter.pid
    cause = "too many open files|EMFILE"
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    free = [number for number in range(100) if number not in used]
    for limit in free[:10]:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
        for call in (editor.open("session/new"), editor.start_load(closed.id)):
            assert re.search(cause, call.refusal().message, re.IGNORECASE), call.refusal().message
        listing = editor.request("session/list")
        assert_works_or_names(listing, cause)
        assert "error" in listing.response() or len(listing.result()["sessions"]) == 2
        call = editor.start_load(working.id)
        assert_works_or_names(call, cause)
        assert "error" in call.response() or "first" in working.updates(call.sent_at).text
        assert working.say(rig.answers("fine")).text == "fine"
    resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    assert psutil.Process(pid).num_fds() <= len(used)
    assert_whole(rig, editor, closed, "first")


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
