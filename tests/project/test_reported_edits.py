"""The edits of an engine that does not wait for us, of which its cards tell afterwards."""

import time

import pytest

from acptree.actors.session.features.undo.chosen_turns import last_turns
from acptree.actors.session.features.undo.words import Words
from acptree.project import reported_edits
from acptree.project.journal import Call
from acptree.project.plan import Reason
from acptree.project.records import Cause, Span, Turn, new_id
from acptree.protocol.events import Diff
from tests.support.projects import lines, listed


class Cards:
    """One turn of such an engine."""

    def __init__(self, thread):
        time.sleep(0.03)
        self.thread = thread
        self.turn = Turn(new_id(), "a prompt", time.time())
        thread.journal.begin(Call(Span(new_id(), thread.journal.thread, Cause.MEANWHILE, self.turn), whole_tree=True))
        time.sleep(0.03)

    def call(self, paths, action, *, in_time=True):
        """With `in_time`, the journal sees the files before the action changes them."""
        journal = self.thread.journal
        paths = frozenset(map(str, paths))
        since = time.time() - 0.02
        span = Span(new_id(), journal.thread, Cause.COMMAND, self.turn, "it ran", paths=paths, began=since, late=True)
        call = Call(span, whole_tree=not paths)
        if not in_time:
            action()
        journal.begin(call)
        if in_time:
            action()
        journal.end(call)
        return call

    def edit(self, file, text, old, new, *, in_time=True):
        call = self.call([file], lambda: file.write_text(text), in_time=in_time)
        reported_edits.confirm(self.thread.journal, [call], [Diff(str(file), old, new)])

    def remarks(self):
        chosen = last_turns(self.thread.undoer, [], 1)
        return "\n\n".join(filter(None, Words(str(self.thread.folder)).remarks(chosen, ())))


@pytest.fixture
def ignored(project):
    (project / "build").mkdir()
    (project / "build/code").write_text(lines(20))
    return project / "build/code"


@pytest.mark.parametrize("name", ["code", "build/code"])
def test_a_line_that_a_hook_removes_comes_back(open_thread, project, ignored, name):
    file = project / name
    file.write_text("mine\n" + lines(20))
    thread = open_thread()
    Cards(thread).edit(file, lines(20, line9="nine"), "line 9.", "nine")
    thread.undo()
    assert file.read_text() == "mine\n" + lines(20)


def report_late(thread, file, action, old, new):
    """The card of an edit comes long after the edit, as on a busy machine."""
    cards = Cards(thread)
    action()
    time.sleep(0.1)
    call = cards.call([file], lambda: None)
    reported_edits.confirm(thread.journal, [call], [Diff(str(file), old, new)])


def test_a_deletion_whose_card_comes_late_is_undone(open_thread, project):
    file = project / "code"
    file.write_text(lines(20))
    thread = open_thread()
    report_late(thread, file, file.unlink, lines(20), "")
    thread.undo()
    assert file.read_text() == lines(20)


def test_an_unseen_deletion_is_named(open_thread, ignored):
    thread = open_thread()
    report_late(thread, ignored, ignored.unlink, lines(20), "")
    assert thread.undo().left.keys() == {str(ignored)}


def test_no_earlier_text_is_made_from_a_diff(open_thread, ignored):
    ignored.write_bytes(b"caf\xe9\r\n")
    thread = open_thread()
    Cards(thread).edit(ignored, "new\n", "caf\ufffd\n", "new\n", in_time=False)
    assert thread.undo().left.keys() == {str(ignored)}


def test_a_save_before_an_edit_is_kept_if_the_diff_vouches_for_its_copy(open_thread, ignored):
    thread = open_thread()
    cards = Cards(thread)
    ignored.write_text(lines(20, line1="mine"))
    cards.edit(ignored, lines(20, line1="mine", line9="nine"), "line 9.", "nine")
    thread.undo()
    assert ignored.read_text() == lines(20, line1="mine")


def test_an_edit_whose_card_comes_late_is_undone(open_thread, project):
    file = project / "code"
    file.write_text(lines(20))
    thread = open_thread()
    report_late(thread, file, lambda: file.write_text(lines(20, line9="nine")), "line 9.", "nine")
    thread.undo()
    assert file.read_text() == lines(20)


def test_a_late_card_takes_no_save_that_its_diff_does_not_show(open_thread, project):
    file = project / "code"
    file.write_text(lines(20))
    thread = open_thread()
    report_late(thread, file, lambda: file.write_text(lines(20, line1="saved")), "line 9.", "nine")
    assert not thread.work().edits


def test_an_old_copy_of_an_ignored_file_is_not_taken_for_its_text_before_an_edit(open_thread, ignored):
    thread = open_thread()
    thread.turn("echo more >> build/code")
    ignored.write_text(lines(20, line1="mine"))
    Cards(thread).edit(ignored, lines(20, line1="mine", line9="nine"), "line 9.", "nine", in_time=False)
    assert thread.undo().left.keys() == {str(ignored)}


def test_an_edit_in_an_ignored_folder_that_is_undone_exactly_needs_no_remark(open_thread, ignored):
    cards = Cards(open_thread())
    cards.edit(ignored, lines(20, line9="nine"), "line 9.", "nine")
    cards.call([], lambda: None)
    assert cards.remarks() == ""


def test_a_command_that_changes_an_ignored_file_after_its_edit_is_named(open_thread, ignored):
    cards = Cards(open_thread())
    cards.edit(ignored, lines(20, line9="nine"), "line 9.", "nine")
    cards.call([], lambda: ignored.write_text("script\n"))
    assert listed(cards.remarks(), "has also changed") == ["build/code"]


def move(thread, source, target, old, new):
    def patch():
        target.write_text(source.read_text().replace(old, new))
        source.unlink()

    call = Cards(thread).call([source, target], patch, in_time=False)
    reported_edits.confirm(thread.journal, [call], [Diff(str(target), old, new)])


@pytest.mark.parametrize("target", ["new", "a", "build/new"])
@pytest.mark.parametrize(("old", "new"), [("line 9.", "nine"), ("", "")])
def test_a_file_that_a_patch_moves_unseen_stays(open_thread, project, ignored, target, old, new):
    thread = open_thread()
    move(thread, ignored, project / target, old, new)
    assert thread.undo().left.keys() == {str(ignored), str(project / target)}


@pytest.fixture
def stale(open_thread, ignored):
    """A thread whose copy of the ignored file lacks a line of the user's."""
    thread = open_thread()
    thread.turn("echo old > build/code")
    ignored.write_text("old\nmine\n")
    return thread


@pytest.mark.parametrize("reported", [[], [(None, "new\n")], [("", "new\n")]], ids=["no-diff", "no-old", "empty-old"])
def test_an_overwritten_file_whose_earlier_text_is_not_known_is_left(stale, ignored, reported):
    call = Cards(stale).call([ignored], lambda: ignored.write_text("new\n"), in_time=False)
    diffs = [Diff(str(ignored), old, new) for old, new in reported]
    reported_edits.confirm(stale.journal, [call], diffs)
    assert stale.undo().left.keys() == {str(ignored)}


def test_a_deleted_file_with_no_diff_does_not_come_back_from_an_old_copy(stale, ignored):
    Cards(stale).call([ignored], ignored.unlink, in_time=False)
    assert stale.undo().left.keys() == {str(ignored)}


def test_an_ignored_file_that_another_is_moved_over_is_left(open_thread, project, ignored):
    (project / "source").write_text("one\ntwo\n")
    thread = open_thread()
    move(thread, project / "source", ignored, "two", "2")
    assert thread.undo().left[str(ignored)] is Reason.NOT_KEPT


def test_a_move_from_a_file_with_an_old_copy_does_not_go_back_to_that_copy(stale, project, ignored):
    move(stale, ignored, project / "new", "old", "new")
    assert stale.undo().left.keys() == {str(ignored), str(project / "new")}


@pytest.mark.parametrize("name", ["code", "build/code"])
def test_a_copy_from_the_middle_of_a_write_is_not_put_back(open_thread, project, ignored, name):
    file = project / name
    file.write_text(lines(20))
    thread = open_thread()
    cards = Cards(thread)
    file.write_text("")
    time.sleep(0.1)
    cards.edit(file, lines(20, line9="nine"), "line 9.", "nine")
    assert thread.undo().left.keys() == {str(file)}


@pytest.mark.parametrize("name", ["new", "build/new"])
def test_a_file_that_was_made_just_before_its_edit_is_not_removed(open_thread, project, ignored, name):
    file = project / name
    thread = open_thread()
    Cards(thread).edit(file, "mine\nagent\n", "mine\n", "mine\nagent\n", in_time=False)
    assert thread.undo().left.keys() == {str(file)}
