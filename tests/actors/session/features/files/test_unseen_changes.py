"""Real pi: nothing that the model has not been shown is lost to its write, or to an undo of it."""

import re
import subprocess

import pytest

from tests.support.lab import PI
from tests.support.projects import command, edit, lines, listed, read, repository, running, start, work, write


def test_a_read_in_the_same_message_allows_no_write(lab):
    file = lab.write(lab.project / "a", "one\n")
    thread = start(lab)
    work(lab, thread, read("a"))
    file.write_text("one\nmine\n")
    lab.script["Both at once"] = [[read("a"), write("a", "two\n")], "Done"]
    thread.say("Both at once")
    assert file.read_text() == "one\nmine\n"


def test_a_file_that_the_user_made_during_a_command_is_not_written_over(lab):
    thread = start(lab)
    with running(lab, thread):
        notes = lab.write(lab.project / "NOTES.md", "mine\n")
    work(lab, thread, write("NOTES.md", "theirs\n"))
    assert notes.read_text() == "mine\n"


@pytest.mark.full
def test_a_read_in_pis_terminal_allows_no_write(lab):
    file = lab.write(lab.project / "a", "one\n")
    lab.script["Look"] = [[read("a")], "Seen"]
    subprocess.run([PI, "-p", "Look"], env=lab.env, cwd=lab.project, input=b"", check=True, capture_output=True)
    file.write_text("one\nmine\n")
    editor = lab.editor("pi", "--no-spare")
    work(lab, editor.load(editor.threads()[0]["sessionId"]), write("a", "two\n"))
    assert file.read_text() == "one\nmine\n"


def test_typing_that_an_edit_and_a_formatter_take_out_comes_back(lab):
    file = lab.write(lab.project / "a", "one\n\ntwo\n")
    thread = start(lab)
    thread.editor.buffers.format = lambda text: re.sub(r"\n{3,}", "\n\n", text)
    thread.editor.buffers.held[file] = "one\n\nmine\n\ntwo\n"
    work(lab, thread, edit("a", "mine", ""))
    assert file.read_text() == "one\n\ntwo\n"
    command(thread, "/undo")
    assert "mine" in file.read_text()


def test_another_threads_edit_stays_although_it_repeats_one_that_was_rejected(lab):
    file = repository(lab.project, {"a": lines(9)}) / "a"
    first = start(lab)
    work(lab, first, edit("a", "line 5.", "fixed"))
    file.write_text(lines(9))
    work(lab, first.editor.new(), edit("a", "line 5.", "fixed"))
    command(first, "/undo")
    assert file.read_text() == lines(9, line5="fixed")


def test_unsaved_edits_under_a_links_name_hold_an_undo(lab):
    link = repository(lab.project, {"a": lines(20)}) / "link"
    link.symlink_to("a")
    thread = start(lab)
    work(lab, thread, edit("link", "line 2.", "agent"))
    thread.editor.buffers.held[link] = lines(20, line2="agent", line15="typed")
    assert listed(command(thread, "/undo").text, "unsaved edits") == ["a"]


def test_lines_that_an_undo_has_left_in_are_not_written_over(lab):
    file = lab.write(lab.project / "a", lines(20))
    thread = start(lab)
    work(lab, thread, read("a"))
    work(lab, thread, edit("a", "line 2.", "theirs"))
    file.write_text(lines(20, line2="theirs", line18="mine"))
    command(thread, "/undo")
    work(lab, thread, write("a", "all new\n"))
    assert file.read_text() == lines(20, line18="mine")
