"""Real pi: a buffer that could be stale or typed in costs no text, and no endless wait."""

import threading
import time
from pathlib import Path

from tests.support.editor import ZED
from tests.support.projects import bash, command, edit, lines, listed, read, repository, start, work


def in_zed(lab):
    editor = lab.start("pi", "--no-spare")
    about = {"name": "zed", "version": "1"}
    editor.agent = editor.request("initialize", protocolVersion=1, clientInfo=about, clientCapabilities=ZED).result()
    return editor.new()


def changed_and_saved(lab):
    repository(lab.project, {"a": lines(20, line2="committed")})
    return lab.write(lab.project / "a", lines(20, line2="saved"))


def test_in_zed_typing_that_goes_back_to_the_committed_text_is_kept(lab):
    file = changed_and_saved(lab)
    thread = in_zed(lab)
    time.sleep(max(0, file.stat().st_ctime + 1.6 - time.time()))  # Zed would have reloaded a clean buffer by then.
    thread.editor.buffers.held[file] = lines(20, line2="committed")
    work(lab, thread, edit("a", "line 18.", "agent"))
    assert file.read_text() == lines(20, line2="committed", line18="agent")


def test_a_buffer_that_is_taken_for_stale_is_not_replaced_in_silence(lab):
    file = changed_and_saved(lab)
    thread = start(lab)
    thread.editor.buffers.held[file] = lines(20, line2="committed")
    work(lab, thread, edit("a", "line 18.", "agent"))
    [notice] = thread.updates().notices
    assert "had an earlier text" in notice


def test_a_buffer_that_is_merged_with_the_disk_is_kept_in_a_file(lab):
    file = changed_and_saved(lab)
    thread = start(lab)
    typed = thread.editor.buffers.held[file] = lines(20, line2="committed", line10="typed")
    work(lab, thread, edit("a", "line 18.", "agent"))
    [notice] = thread.updates().notices
    assert Path(notice.rpartition("kept in ")[2]).read_text() == typed


def test_a_log_that_keeps_growing_behind_its_buffer_is_read_from_the_disk(lab):
    log = lab.write(lab.project / "log", "started\n")
    thread = start(lab)
    thread.editor.buffers.held[log] = "started\n"
    done = threading.Event()

    def grow():
        while not done.wait(0.1):
            with log.open("a") as file:
                file.write("more\n")

    threading.Thread(target=grow, daemon=True).start()
    try:
        [card] = work(lab, thread, lambda: time.sleep(0.2), read("log"))
    finally:
        done.set()
    assert "more" in card["told"]
    assert "reads the saved file" in thread.updates().notices[0]


def test_unsaved_edits_in_latin_1_hold_an_undo(lab):
    file = lab.project / "a"
    file.write_bytes("café=1\nb=2\n".encode("latin-1"))
    thread = start(lab)
    work(lab, thread, bash("sed -i s/b=2/b=3/ a"))
    thread.editor.buffers.held[file] = "café=1\nb=3\ntyped=1\n"
    assert listed(command(thread, "/undo").text, "unsaved edits") == ["a"]
