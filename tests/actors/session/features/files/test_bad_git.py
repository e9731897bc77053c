"""Real pi: a slow, missing or broken git, or a damaged journal, costs at most the undo and never the turn."""

import os
import shutil

import pytest

from tests.support.lab import NODE, PI, assert_gone
from tests.support.projects import bash, begin_work, command, edit, lines, listed, repository, start, texts, work

pytestmark = pytest.mark.full


def with_git(lab, script):
    """The variables under which `git` is this script, or is missing."""
    folder = lab.folder / "bin"
    folder.mkdir()
    for name in ("bash", "sh", "env", "sleep"):
        (folder / name).symlink_to(shutil.which(name))
    if script:
        lab.write(folder / "git", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return {"PATH": os.pathsep.join(map(str, (folder, PI.parent, NODE.parent)))}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "it is not installed"),
        ("echo 'no developer tools were found' >&2; exit 1", "no developer tools were found"),
        ("sleep 25", "it took longer than 5 s"),
    ],
    ids=["missing", "broken", "slow"],
)
def test_without_a_working_git_only_the_merge_is_lost(lab, script, cause):
    project = repository(lab.project, {"a.txt": lines(9), "b.txt": "b\n"})
    thread = start(lab, env=with_git(lab, script))
    cards = work(lab, thread, bash("echo x > b.txt"), edit("a.txt", "line 1.", "agent"))
    assert [card["status"] for card in cards] == ["completed"] * 2
    assert sum(cause in notice for notice in thread.updates().notices) == 1
    (project / "a.txt").write_text(lines(9, line1="agent", line9="user"))
    assert listed(command(thread, "/undo").text, "git could not be run") == ["a.txt"]
    assert texts(project) == {"a.txt": lines(9, line1="agent", line9="user"), "b.txt": "b\n"}


@pytest.mark.parametrize("ending", ["cancel", "close"])
def test_a_slow_checkpoint_shows_that_it_is_at_work_and_can_be_stopped(lab, ending):
    repository(lab.project, {"a.txt": "a\n"})
    thread = start(lab, env=with_git(lab, "sleep 25 & echo $! > pid; wait"))
    turn = begin_work(lab, thread, bash("echo x > a.txt"))
    git = lab.process_in("pid")
    thread.wait(lambda updates: "Taking a checkpoint" in str(updates.notices), "the notice")
    getattr(thread, ending)()
    assert turn.end().stop == "cancelled"
    assert_gone([git], seconds=3)
    assert (lab.project / "a.txt").read_text() == "a\n"


def test_a_slow_git_does_not_outlive_an_adapter_that_is_killed(lab):
    repository(lab.project, {"a.txt": "a\n"})
    thread = start(lab, env=with_git(lab, "sleep 25 & echo $! > pid; wait"))
    begin_work(lab, thread, bash("echo x > a.txt"))
    git = lab.process_in("pid")
    thread.editor.adapter.kill()
    assert_gone([git])


def test_a_damaged_journal_is_set_aside_with_a_notice(lab):
    lab.env["ACPTREE_STATE_DIR"] = str(lab.folder / "state")
    lab.write(lab.folder / "state/journal/journal.sqlite", "damaged" * 1000)
    thread = start(lab)
    assert work(lab, thread, bash("echo a > a.txt"))[0]["status"] == "completed"
    assert "was damaged" in thread.updates().notices[0]
    work(lab, thread, bash("echo b > b.txt"))
    assert "no full record of what changed while `echo a > a.txt` ran" in command(thread, "/undo 2").text
    assert texts(lab.project) == {"a.txt": "a\n"}


def test_a_journal_that_cannot_be_made_stops_no_edit(lab):
    lab.env["ACPTREE_STATE_DIR"] = str(lab.folder / "state")
    lab.write(lab.folder / "state/journal", "not a folder")
    file = lab.write(lab.project / "a.txt", "a\n")
    thread = start(lab)
    work(lab, thread, edit("a.txt", "a", "b"), bash("echo c >> a.txt"))
    assert file.read_text() == "b\nc\n"
    [notice] = thread.updates().notices
    assert notice.startswith("/undo cannot put back")
