"""What somebody does to a file after a turn is never moved or kept in silence by its undo."""

import pytest

from tests.support.projects import git, lines, texts


def test_text_in_a_new_empty_file_does_not_go_to_an_empty_one_that_was_removed(open_thread, project):
    (project / "keep").touch()
    thread = open_thread()
    thread.turn("rm keep && touch main")
    (project / "main").write_text("mine\n")
    thread.undo()
    assert texts(project)["main"] == "mine\n"


def test_a_save_after_a_backup_was_restored_stays_in_its_file(open_thread, project):
    (project / "code").write_text(lines(20, line2="new"))
    (project / "backup").write_text(lines(20))
    thread = open_thread()
    thread.turn("mv backup code")
    (project / "code").write_text(lines(20, line15="mine"))
    thread.undo()
    assert texts(project)["code"] == lines(20, line2="new", line15="mine")


def test_a_save_that_moves_back_with_its_file_is_named(open_thread, project):
    thread = open_thread()
    thread.turn("mv a moved")
    (project / "moved").write_text("a\nmine\n")
    assert thread.undo().carried == [str(project / "a")]


def test_a_line_of_the_agents_that_was_moved_is_named(open_thread, project):
    (project / "code").write_text(lines(20))
    thread = open_thread()
    thread.turn("echo agent >> code")
    (project / "code").write_text("agent\n" + lines(20))
    assert thread.undo().lingering == [str(project / "code")]


def test_a_line_of_the_agents_that_was_copied_is_the_users(open_thread, project):
    (project / "code").write_text(lines(20))
    thread = open_thread()
    thread.turn("echo agent >> code")
    (project / "code").write_text("agent\n" + lines(20) + "agent\n")
    assert thread.undo().lingering == []


def test_a_scripts_change_to_an_ignored_file_is_known_beside_a_recorded_one(open_thread, project):
    (project / "build").mkdir()
    (project / "build/conf").write_text("mine\n")
    thread = open_thread()
    thread.turn("eval 'echo script > build/conf'")
    thread.turn("echo more >> build/conf")
    assert thread.work(2).unkept == {str(project / "build/conf")}


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ("sed -i s/5/five/ code", "sed -i 's/5/five/; s/20/twenty/' code"),
        ("sed -i 5d code", "sed -i '5d; 20d' code"),
        ("rm code", "rm code"),
        ("touch new", "touch new"),
        ("chmod +x code", "chmod +x code"),
    ],
)
def test_a_change_that_another_thread_has_made_again_stays(open_thread, project, first, again):
    (project / "code").write_text(lines(20))
    git(project, "add", "code")
    one = open_thread()
    other = open_thread()
    one.turn(first)
    git(project, "checkout", "code")
    git(project, "clean", "-f")
    other.turn(again)
    plan = one.plan()
    assert plan.steps == []
    assert len(plan.left) == 1


def test_a_change_that_two_threads_share_is_not_taken_for_one_made_again(open_thread, project):
    one = open_thread()
    other = open_thread()
    calls = [one.begin(), other.begin()]
    (project / "a").write_text("new\n")
    one.journal.end(calls[0])
    other.journal.end(calls[1])
    one.undo()
    assert texts(project)["a"] == "a\n"
