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
from tests.support.projects import lines, listed, texts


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

    def edit(self, file, text, old, new, *, in_time=True, **options):
        call = self.call([file], lambda: file.write_text(text), in_time=in_time)
        report = reported_edits.Report([Diff(str(file), old, new)], **options)
        reported_edits.confirm(self.thread.journal, call, report)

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
    reported_edits.confirm(thread.journal, call, reported_edits.Report([Diff(str(file), old, new)]))


@pytest.mark.parametrize("name", ["code", "build/code"])
def test_a_deletion_whose_card_comes_late_is_undone(open_thread, project, ignored, name):
    file = project / name
    file.write_text(lines(20))
    thread = open_thread()
    report_late(thread, file, file.unlink, lines(20), "")
    thread.undo()
    assert file.read_text() == lines(20)


@pytest.mark.parametrize("name", ["code", "build/code"])
def test_an_edit_whose_card_comes_late_is_undone(open_thread, project, ignored, name):
    file = project / name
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


def test_what_a_diff_does_not_explain_is_no_part_of_the_edit(open_thread, project):
    file = project / "code"
    file.write_text(lines(20))
    thread = open_thread()
    Cards(thread).edit(file, lines(20, line1="saved", line9="nine"), "line 9.", "nine")
    [step] = thread.undoer.plan(thread.work().edits, {}).steps
    assert thread.undoer.contents(step.then.digest).decode() == lines(20, line1="saved")


def test_an_old_copy_of_an_ignored_file_is_not_taken_for_its_text_before_an_edit(open_thread, ignored):
    thread = open_thread()
    thread.turn("echo more >> build/code")
    ignored.write_text(lines(20, line1="mine"))
    Cards(thread).edit(ignored, lines(20, line1="mine", line9="nine"), "line 9.", "nine", in_time=False)
    thread.undo()
    assert ignored.read_text() == lines(20, line1="mine")


def test_a_text_that_is_taken_from_a_diff_is_named(open_thread, ignored):
    cards = Cards(open_thread())
    cards.edit(ignored, lines(20, line9="nine"), "line 9.", "nine", in_time=False)
    assert listed(cards.remarks(), "from the agent's diff") == ["build/code"]


def test_spaces_that_may_have_been_tabs_are_not_written(open_thread, ignored):
    ignored.write_text("all:\n\techo\n")
    thread = open_thread()
    Cards(thread).edit(ignored, "new\n", "all:\n  echo", "new", in_time=False, hides_tabs=True)
    assert thread.undo().left == {str(ignored): Reason.NOT_KEPT}


def test_an_indent_is_taken_from_a_diff_that_is_exact(open_thread, ignored):
    ignored.write_text("all:\n  echo\n")
    thread = open_thread()
    Cards(thread).edit(ignored, "new\n", "all:\n  echo", "new", in_time=False)
    thread.undo()
    assert ignored.read_text() == "all:\n  echo\n"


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
    report = reported_edits.Report([Diff(str(target), old, new)], paths=[str(source), str(target)])
    reported_edits.confirm(thread.journal, call, report)


@pytest.mark.parametrize("target", ["new", "a", "build/new"])
@pytest.mark.parametrize(("old", "new"), [("line 9.", "nine"), ("", "")])
def test_a_file_that_a_patch_moves_from_an_ignored_folder_moves_back(open_thread, project, ignored, target, old, new):
    before = texts(project)
    thread = open_thread()
    move(thread, ignored, project / target, old, new)
    thread.undo()
    assert texts(project) == before


def test_a_moved_file_stays_if_its_earlier_text_is_in_doubt(open_thread, project, ignored):
    thread = open_thread()
    move(thread, ignored, project / "new", "line 9.", "line 8.")
    assert thread.undo().left == {str(project / "new"): Reason.NOT_KEPT}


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
    reported_edits.confirm(stale.journal, call, reported_edits.Report(diffs))
    assert stale.undo().left == {str(ignored): Reason.NOT_KEPT}


def test_a_deleted_file_comes_back_from_its_diff_and_not_from_an_old_copy(stale, ignored):
    call = Cards(stale).call([ignored], ignored.unlink, in_time=False)
    reported_edits.confirm(stale.journal, call, reported_edits.Report([Diff(str(ignored), "old\nmine\n", "")]))
    stale.undo()
    assert ignored.read_text() == "old\nmine\n"


def test_a_deleted_file_with_no_diff_does_not_come_back_from_an_old_copy(stale, ignored):
    Cards(stale).call([ignored], ignored.unlink, in_time=False)
    assert stale.undo().left == {str(ignored): Reason.NOT_KEPT}


def test_an_ignored_file_that_another_is_moved_over_is_left(open_thread, project, ignored):
    (project / "source").write_text("one\ntwo\n")
    thread = open_thread()
    move(thread, project / "source", ignored, "two", "2")
    assert thread.undo().left[str(ignored)] is Reason.NOT_KEPT


def test_a_move_from_a_file_with_an_old_copy_goes_back_to_its_last_text(stale, project, ignored):
    move(stale, ignored, project / "new", "old", "new")
    stale.undo()
    assert ignored.read_text() == "old\nmine\n"
