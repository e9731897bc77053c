"""What commands change where an undo does not reach is known, so that it can be named."""

import time

import pytest

from acptree.project.plan import Reason
from tests.support.projects import git, repository

COMMIT = "git -c user.name=a -c user.email=a@example.invalid commit -q"


def make(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{name}\n")


@pytest.mark.parametrize(
    ("scripts", "steps"),
    [
        (["git branch -D side", "git branch side"], ["refs/heads/side"]),
        (["git checkout -qb new && git checkout -q -"], ["refs/heads/new"]),
        (["git rm -q --cached a"], ["staged/a"]),
        (["echo x > a; git add a", f"{COMMIT} -m x"], []),
        (["touch a; git status"], []),
    ],
    ids=["a branch made again", "a new branch", "the index", "a commit, which has words of its own", "a look"],
)
def test_changes_to_gits_references_and_index(open_thread, project, scripts, steps):
    git(project, "branch", "side")
    git(project, "commit", "--allow-empty", "-qm", "Go on")
    thread = open_thread()
    for script in scripts:
        thread.turn(script)
    assert [step.name for step in thread.work(len(scripts)).ref_steps] == steps


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo x > .git/hooks/pre-commit", ".git/hooks"),
        ("echo .git/hooks/pre-push | xargs truncate -s0", ".git/hooks/pre-push"),
        ("git worktree remove ../other", ".git/worktrees"),
        ("git rev-parse HEAD > .git/MERGE_HEAD", ".git/MERGE_HEAD"),
        ("mkdir node_modules/added", "node_modules"),
        ("mkdir venv/lib/python3.11/site-packages/added", "venv/lib/python3.11/site-packages"),
        ("rm build/raw/*", "build/raw"),
        ("rm -r build/raw/deep", "build/raw/deep"),
    ],
)
def test_changes_where_no_copy_is_kept(open_thread, project, script, named):
    (project / ".gitignore").write_text("build/\nnode_modules/\n")
    make(project, ["node_modules/old/a", "venv/pyvenv.cfg", "venv/lib/python3.11/site-packages/a"])
    make(project, [*(f"build/raw/{number}" for number in range(320)), "build/raw/deep/a", ".git/hooks/pre-push"])
    git(project, "worktree", "add", "-q", "../other")
    thread = open_thread()
    thread.turn(f"sleep 0.02; {script} || true")
    assert str(project / named) in thread.work().unkept


@pytest.mark.parametrize("others", [0, 320], ids=["small", "large"])
def test_an_archive_of_a_part_of_an_ignored_folder_stays(open_thread, project, others):
    make(project, [*(f"build/{number}" for number in range(others)), "build/deep/old/mine"])
    thread = open_thread()
    thread.turn("tar cf old.tar build/deep/old && rm -r build/deep/old")
    assert thread.undo().left == {str(project / "old.tar"): Reason.ONLY_COPY}


def test_what_is_staged_before_the_first_commit(open_thread, tmp_path):
    thread = open_thread(repository(tmp_path / "new", {}))
    thread.turn("echo x > a; git add a")
    assert [step.name for step in thread.work().ref_steps] == ["staged/a"]


@pytest.mark.parametrize("then", ["rm .gitignore", "mv build out", "mv build 'sub dir'"])
@pytest.mark.parametrize(("first", "named"), [("echo build/one | xargs truncate -s0", ["build/one"]), ("true", [])])
def test_an_ignored_folder_that_moves_or_stops_being_ignored(open_thread, project, first, then, named):
    make(project, ["build/one", "build/two"])
    time.sleep(0.05)
    thread = open_thread()
    thread.turn(f"{first}; {then}")
    assert thread.work().unkept == {str(project / name) for name in named}


def test_a_folder_that_grows_large_has_lost_no_file(open_thread, project):
    make(project, ["build/mine"])
    thread = open_thread()
    thread.turn("cd build; touch $(seq 320)")
    assert str(project / "build/mine") not in thread.work().unkept


@pytest.mark.parametrize("new", ["'sub dir/build'", "plain"])
def test_a_new_folder_is_not_taken_for_the_deleted_one_whose_inode_it_has(open_thread, project, new):
    (project / "build").mkdir()
    time.sleep(0.05)
    thread = open_thread()
    thread.turn(f"rmdir build; mkdir {new}")
    assert thread.undo().left[str(project / "build")] is Reason.IGNORED_FOLDER
