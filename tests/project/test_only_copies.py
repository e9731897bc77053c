"""An undo brings back what a turn destroyed, takes away no only copy, and knows what it leaves."""

import os
import random
import subprocess
import time

import pytest

from acptree.project.ignores import Ignores
from acptree.project.named_files import named_files
from acptree.project.plan import Reason
from tests.support.projects import GIT_ENV, git, lines, repository, texts

LONG_AGO = (1_600_000_000.5, 1_600_000_000.5)


def old_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, LONG_AGO)
    os.utime(folder, LONG_AGO)
    return folder


def test_a_line_of_the_users_that_the_agent_reverted_with_its_own_comes_back(open_thread, project):
    file = old_files(project, {"long": lines(30)}) / "long"
    git(project, "add", "long")
    thread = open_thread()
    thread.turn("sed -i 's/line 5./agent/' long")
    file.write_text(lines(30, line5="agent", line25="user"))
    thread.turn("git checkout -- long")
    thread.undo(2)
    assert file.read_text() == lines(30, line25="user")


def test_notes_of_the_users_in_a_file_that_the_agent_made_and_removed_come_back(open_thread, project):
    thread = open_thread()
    thread.turn("echo plan > plan")
    (project / "plan").write_text("plan\nnotes\n")
    thread.turn("git clean -fq")
    assert thread.undo(2).partly == {str(project / "plan"): Reason.CHANGED}
    assert (project / "plan").read_text() == "plan\nnotes\n"


@pytest.mark.parametrize("then", ["true", "eval 'sed -i s/old/new/ lib/*'"])
def test_a_folder_that_was_moved_in_stays_whole(open_thread, project, then):
    old_files(project.parent / "lib", {"a": "a\n", "core": "old\n"})
    thread = open_thread()
    time.sleep(0.05)  # A folder's birth time cannot be set back, and must not fall in the turn.
    thread.turn(f"mv ../lib .; {then}")
    thread.undo()
    assert sorted(texts(project / "lib")) == ["a", "core"]


def test_a_file_that_was_moved_in_and_rewritten_goes_back(open_thread, project):
    old_files(project / "build", {"core": "old\n"})
    before = texts(project)
    thread = open_thread()
    thread.turn("cd 'sub dir' && mv ../build/core . && sed -i s/old/new/ core")
    thread.undo()
    assert texts(project) == before


def test_an_ignored_folder_that_was_renamed_is_moved_back(open_thread, project):
    old_files(project / "build", {"core": "old\n"})
    before = texts(project)
    thread = open_thread()
    thread.turn("mv build tools")
    assert thread.undo().left == {}
    assert texts(project) == before


@pytest.mark.parametrize("scripts", [["tar cf out build && rm -r build"], ["tar cf out build", "rm -r build"]])
def test_an_archive_of_what_cannot_come_back_stays(open_thread, project, scripts):
    old_files(project / "build", {"results": "mine\n"})
    thread = open_thread()
    for script in scripts:
        thread.turn(script)
    assert thread.undo(len(scripts)).left[str(project / "out")] is Reason.ONLY_COPY


def test_a_function_that_cannot_go_back_to_its_file_stays_in_the_other(open_thread, project):
    function = "def mine():\n    x = precious()\n    return x\n"
    old_files(project, {"one": lines(30) + function, "other": lines(30).upper()})
    thread = open_thread()
    thread.turn("tail -3 one >> other; sed -i '31,$d' one")
    (project / "one").write_text(lines(30) + "more\n")
    thread.undo()
    assert function in (project / "other").read_text()


@pytest.mark.parametrize("script", ["rm build/conf", "sed -i s/mine/new/ build/c*", "echo new > build/conf"])
def test_a_file_in_an_ignored_folder_that_a_command_names_is_put_back(open_thread, project, script):
    old_files(project / "build", {"conf": "mine\n"})
    thread = open_thread()
    thread.turn(script)
    assert thread.work().unkept == set()
    thread.undo()
    assert texts(project / "build") == {"conf": "mine\n"}


def test_a_file_in_an_ignored_folder_is_followed_once_it_is_staged(open_thread, project):
    old_files(project / "build", {"conf": "mine\n"})
    thread = open_thread()
    thread.turn("true")
    git(project, "add", "-f", "build/conf")
    thread.turn("eval 'echo new > build/conf'")
    thread.undo()
    assert texts(project / "build") == {"conf": "mine\n"}


@pytest.mark.parametrize(
    ("script", "named"),
    [("find build -name conf -delete", "build/deep/conf"), ("cd build; seq 9 | xargs touch", "build")],
)
def test_other_changes_in_an_ignored_folder_are_known(open_thread, project, script, named):
    old_files(project / "build", {"deep/conf": "mine\n"})
    thread = open_thread()
    thread.turn(script)
    assert thread.work().unkept == {str(project / named)}


def test_a_deleted_branch_and_a_popped_stash_are_known(open_thread, project):
    (project / "a").write_text("stashed\n")
    git(project, "stash")
    git(project, "branch", "topic/x")
    commits = git(project, "rev-parse", "topic/x", "stash").decode().split()
    thread = open_thread()
    thread.turn("git stash pop -q; git branch -qD topic/x")
    assert [step.before for step in thread.work().ref_steps] == commits


def test_a_stash_that_the_turns_made_and_popped_is_not_lost(open_thread, project):
    thread = open_thread()
    thread.turn("echo x > a; git -c user.name=a -c user.email=a@example.invalid stash -q")
    thread.turn("git stash pop -q")
    assert thread.work(2).ref_steps == []


def test_a_file_of_the_agents_that_has_been_moved_is_known(open_thread, project):
    thread = open_thread()
    thread.turn("echo x > 'sub dir/new'")
    (project / "sub dir").rename(project / "lib")
    assert thread.plan().vanished == [str(project / "sub dir/new")]


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("cat a crlf | sed s/a/b/ a", []),
        ("echo x > /dev/null 2>&1; echo y >> a", ["a"]),
        ("cd 'sub dir'\nperl -pi -e s/b/c/ b", ["sub dir/b"]),
        ("cp a crlf; cp a new", ["crlf"]),
        ("mv a ~/there", ["a", "there"]),
        ("rm a; cat <<END\nit's\nEND", ["a"]),
        ("cat > new <<'END'\nIt's new; rm crlf\nEND\necho x > a", ["a"]),
        ("# Let's mend it\nsed -Ei s/a/b/ a", ["a"]),
        ("LC_ALL=C sed -i \\\n  s/a/b/ a", ["a"]),
        ("sudo /usr/bin/perl -0pi -e s/a/b/ a", ["a"]),
        ("if [ -f a ]; then rm a; fi", ["a"]),
        ('for each in a cr*; do rm "$each"; done', ["a", "crlf"]),
        ('file="$HOME/sub dir/b"; echo x > "${file}"', ["sub dir/b"]),
        ("(cd 'sub dir' && rm b); rm a", ["sub dir/b", "a"]),
        ("bash -c 'echo x > a'", ["a"]),
        ("make 2>&1 | grep -v x | tail -20\nrm a && echo gone", ["a"]),
        ("rm a; echo 'open", ["a"]),
        ("rm {a,cr}{,lf}", ["a", "crlf"]),
        ("cd 'sub dir'; cd -; rm a", ["a"]),
        ('echo x > "$(pwd)/$SUB/b"', ["sub dir/b"]),
        ("cp -t 'sub dir' new/b", ["sub dir/b"]),
        ("cp -r 'sub dir/.' 'sub dir'", ["sub dir/b"]),
        ("sed s/a/b/ a > a.tmp && cp a.tmp a", ["a"]),
        ("sed s/a/b/ a > a.tmp && mv a.tmp a", ["a"]),
        ("echo {\U0010fffd} > a", ["a"]),
        pytest.param("cat > new <<END\n" + "$a b " * 15_000 + "\nEND\nrm a", ["a"], id="a long line"),
    ],
)
def test_the_files_that_a_command_names(project, script, named):
    assert named_files(script, str(project), {"HOME": str(project), "SUB": "sub dir"}).files == {
        str(project / name) for name in named
    }


def test_no_folder_is_skipped_in_which_git_sees_a_file(project):
    patterns = [
        "*",
        "*/",
        "/*",
        "data",
        "data/",
        "/data/",
        "data/*",
        "data/**",
        "data/**/",
        "**/data/**",
        "deep",
        "*.md",
    ]
    folders = ["data", "data/deep", "deep", "deep/data"]
    old_files(project, {f"{folder}/notes.md": "" for folder in folders})
    dice = random.Random(1)
    for _ in range(150):
        rules = "".join(f"{dice.choice(['', '!'])}{dice.choice(patterns)}\n" for _ in range(3))
        (project / ".gitignore").write_text(rules)
        listing = ["git", "ls-files", "--others", "--exclude-standard"]
        seen = subprocess.run(listing, cwd=project, env=GIT_ENV, capture_output=True, text=True).stdout.split()
        ignores = Ignores(str(project), lambda top: [])
        holding = [folder for folder in folders if any(name.startswith(f"{folder}/") for name in seen)]
        assert [folder for folder in holding if ignores.skips_folder(str(project / folder))] == [], rules


def test_one_redo_moves_a_folder_with_an_ignored_folder_and_a_repository_in_it(open_thread, project):
    old_files(project / "old/build", {"out": "out\n"})
    repository(project / "old/inner", {"inner": "inner\n"})
    thread = open_thread()
    thread.turn("mv old new")
    thread.undo()
    assert thread.undoer.plan(thread.undoer.work_of([thread.undoer.last_undo()]).changes, {}).left == {}
