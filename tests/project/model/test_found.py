"""Faults that the model has found, each as the shortest sequence that shows it. Seeds would not outlive new moves."""

from contextlib import closing

import pytest

from tests.project.model.answers import Text
from tests.project.model.disk import Disk, make_template, places_of_lines
from tests.project.model.editors import Zed
from tests.project.model.journal_driver import JournalDriver
from tests.project.model.setups import Setup

pytestmark = pytest.mark.full


class Project:
    def __init__(self, driver, disk):
        self.driver = driver
        self.disk = disk

    def turn(self, *steps):
        """A step is a command line, an edit's file with its old and new text, or a function that the user calls."""
        self.driver.begin_turn("a", "task a1.")
        for step in steps:
            if isinstance(step, str):
                self.driver.run("a", step)
            elif isinstance(step, tuple):
                assert self.driver.edit("a", *step, None)
            else:
                step()
        self.driver.end_turn("a")

    def type(self, command):
        return Text(self.driver.slash("a", command, lambda question, options: ("yes", None)))

    def files_with(self, line):
        return places_of_lines(self.disk.tree()).get(line, set())


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return make_template(tmp_path_factory.mktemp("model") / "template")


@pytest.fixture
def project(tmp_path, template):
    with closing(JournalDriver(tmp_path, Setup("zed", ("a",), False, False, False, ()))) as driver:
        disk = Disk(template, driver.project, tmp_path / "outside")
        driver.start(disk, Zed(driver.project))
        yield Project(driver, disk)


def test_a_redo_keeps_the_source_of_a_move_whose_target_has_changed(project):
    project.turn("mv a.txt draft.txt")
    project.type("/undo")
    project.disk.save("draft.txt", "u0001\n")
    project.type("/redo")
    assert project.files_with("u9000") == {"a.txt"}


def test_an_undo_by_path_moves_back_a_file_that_was_changed_on_the_way(project):
    project.turn("mv a.txt new.txt; sed -i s/u9002/a0001/ new.txt")
    project.type("/undo new.txt")
    assert project.files_with("u9000") == {"a.txt"}


def test_a_file_that_was_moved_twice_stays_if_its_first_name_is_taken(project):
    project.turn("mv a.txt new.txt", "mv new.txt last.txt")
    project.disk.save("a.txt", "u0001\n")
    project.type("/undo")
    assert project.files_with("u9000") == {"last.txt"}


def test_a_save_between_two_moves_goes_back_with_the_file(project):
    project.turn("mv a.txt new.txt", lambda: project.disk.shell("echo u0001 >> new.txt"), "mv new.txt last.txt")
    project.type("/undo")
    assert project.files_with("u0001") == {"a.txt"}


def test_a_moved_file_stays_if_an_only_copy_has_taken_its_name(project):
    project.turn("mv a.txt b.txt; eval 'mv ../outside/report.txt a.txt'")
    project.type("/undo")
    assert project.files_with("u9000") == {"b.txt"}


def test_an_only_copy_stays_although_its_mode_was_changed(project):
    project.turn("eval 'mv ../outside/report.txt new.txt'", "chmod 600 new.txt")
    project.type("/undo")
    assert project.files_with("u9700") == {"new.txt"}


def test_an_edit_is_undone_under_each_hard_link(project):
    project.disk.shell("ln a.txt new.txt")
    project.turn("true", ("a.txt", "u9002", "a0001"))
    project.type("/undo")
    assert project.files_with("u9002") == {"a.txt", "new.txt"}


def test_a_folder_that_stays_for_a_file_of_the_users_is_not_said_to_have_just_changed(project):
    project.turn("mkdir lib; echo a0001 > lib/d.txt")
    project.disk.save("lib/mine.txt", "u0002\n")
    assert project.type("/undo").left == set()


@pytest.mark.parametrize("copy", ["0.txt", "z.txt"])
def test_an_only_copy_stays_although_the_same_command_has_copied_it(project, copy):
    project.turn(f"eval 'mv ../outside/report.txt new.txt'; cp new.txt {copy}")
    project.type("/undo")
    assert "new.txt" in project.files_with("u9700")


def test_a_save_in_a_further_link_is_not_carried_to_the_file_that_was_then_replaced(project):
    project.turn("ln a.txt link.txt; sed -i s/u9002/a0001/ a.txt")
    file = project.driver.project / "link.txt"
    file.write_text(file.read_text() + "u0001\n")
    project.type("/undo")
    assert project.files_with("u0001") == {"link.txt"}
