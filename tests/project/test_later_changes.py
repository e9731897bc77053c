"""What somebody does to a file after a turn is never moved or kept in silence by its undo."""

from tests.support.projects import lines, texts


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
