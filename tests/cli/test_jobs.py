"""Parallel jobs from start to merge, and the commands for threads that are no longer open."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from acptree.conformance.model import Fail
from tests.support.agents import Agent
from tests.support.lab import ACPTREE, eventually
from tests.support.projects import bash, contents, git, repository, texts

GUIDE = Path(__file__).parents[2] / "docs/guide/jobs.md"
FILES = {
    ".gitignore": ".env\n.venv\n__pycache__\n",
    "greet.py": "def greet():\n    return 'helo'\n",
    "test_greet.py": "import unittest, greet\nclass T(unittest.TestCase):\n"
    "    def test(self):\n        self.assertEqual(greet.greet(), 'hello')\n",
    "notes.txt": "one\ntwo\nthree\nfour\nfive\n",
}
LITTER = "touch report staged; git add staged; echo x >> notes.txt; rm greet.py"
full = pytest.mark.full


@pytest.fixture
def acptree(lab, threads):
    """Runs a command in a repository, and returns its result if that has the expected status."""
    repository(lab.project, FILES)
    lab.write(lab.home / ".gitconfig", "[user]\nname = Tests\nemail = tests@example.invalid\n")

    def run(command, *words, status=0, **options):
        options = {"cwd": lab.project, "input": "", **options}
        return threads(*words, command=command, status=status, **options)

    return run


@pytest.fixture
def job(lab, acptree):
    """Has a job with this name run one command, and returns its worktree."""

    def run(name, command, *flags):
        lab.script[f"Job {name}"] = [[bash(command)], f"Did {name}"]
        done = acptree("run", "pi", f"Job {name}", "--worktree", "--name", name, "--json", *flags)
        return Path(json.loads(done.stdout.splitlines()[-1]).get("worktree", {}).get("path", "/gone"))

    return run


def whole_state(project):
    return contents(project), *(git(project, *words.split()) for words in ("rev-parse HEAD", "ls-files --stage"))


def branches(project):
    return git(project, "branch", "--list", "acptree/*", "--format=%(refname:short)").decode().split()


def rows(acptree, *flags):
    return {row["name"]: row for row in json.loads(acptree("threads", "--json", *flags).stdout)}


@pytest.mark.parametrize("engine", ["pi", pytest.param("claude", marks=[full, pytest.mark.offline])])
def test_the_guide_from_start_to_merge(lab, acptree, engine):
    agent = Agent(lab, engine)
    lab.env["PATH"] += f":{ACPTREE.parent}"
    lab.teach(
        {
            "Add a --loud flag": [[agent.shell("echo LOUD = True > loud.py")], "Added."],
            "Write the README": [[agent.shell("echo Hi > README")], "Written."],
            "Fix the failing test": ["It looks fine to me."],
            "Make it pass": [[agent.shell("sed -i s/helo/hello/ greet.py")], "Now it is fixed."],
            "Also document the flag": [[agent.shell("cp loud.py loud.md")], "Documented."],
        }
    )
    lab.write(lab.project / "notes.txt", "mine\n")
    printed = {}
    for line in re.findall(r"^\$ (.*)", GUIDE.read_text(), re.MULTILINE):
        typed = line.replace("run pi", f"run {engine} --approve all")
        options = {"env": lab.env, "cwd": lab.project, "input": "", "capture_output": True, "text": True}
        done = subprocess.run(typed, shell=True, **options)
        assert done.returncode == 0, (line, done.stderr)
        printed[line.split()[2]] = done.stdout
    assert printed["wait"].split("\n")[:3] == ["loud: finished.", "readme: finished.", "fix: finished."]
    assert len(re.findall(r"(loud|readme|fix) .* idle +finished +1 ", printed["--project"])) == 3
    assert "AssertionError" in printed["show"]
    assert "\nNow it is fixed.\n" in printed["show"]
    assert re.findall(r"^[-+][^-+].*", printed["diff"], re.MULTILINE) == ["-    return 'helo'", "+    return 'hello'"]
    assert "Fix the failing test" in printed["search"]
    assert git(lab.project, "ls-files").decode().split() == sorted([*FILES, "loud.py"])
    assert git(lab.project, "status", "--porcelain") == b" M notes.txt\n"
    assert "hello" in texts(lab.project)["greet.py"]
    assert branches(lab.project) == ["acptree/loud"]
    assert "+++ b/loud.md" in acptree("threads", "diff", "loud").stdout
    assert set(rows(acptree, "--all")) == {"loud", "fix"}


# A worktree that works


@full
def test_a_worktree_has_submodules_included_files_stored_rules_and_trust(lab, acptree, job):
    library = repository(lab.folder / "library", {"lib.txt": "lib\n"})
    git(lab.project, "submodule", "add", "-q", str(library), "deps/a lib")
    lab.write(lab.project / ".pi/APPEND_SYSTEM.md", "The project's own words.")
    lab.write(lab.project / ".worktreeinclude", ".env\r\nuntracked\r\n")
    git(lab.project, "add", "-A")
    git(lab.project, "commit", "-qm", "More")
    shutil.rmtree(library)
    for name in (".env", "untracked", ".venv/x"):
        lab.write(lab.project / name, "here\n")
    lab.write(lab.agent_folder / "trust.json", json.dumps({str(lab.project): True}))
    acptree("run", "pi", "/rules add deny run:touch")
    worktree = job("a", "ls -A . deps/* > seen")
    assert {".env", "lib.txt"} <= set((worktree / "seen").read_text().split("\n"))
    assert not (worktree / "untracked").exists()
    assert not (worktree / ".venv").exists()
    assert "The project's own words." in lab.model.requests[-1].messages[0].text
    assert not job("b", "touch denied").exists()
    acptree("threads", "land", "a")
    assert "seen" in texts(lab.project)


@full
def test_a_setup_that_fails_is_shown_and_stops_the_run(lab, acptree):
    done = acptree("run", "pi", "hello", "--worktree", "--setup", "echo no such package; exit 7", status=1)
    assert "no such package" in done.stderr
    assert "exited with 7" in done.stderr
    assert lab.model.requests == []
    assert branches(lab.project) == []


@full
def test_a_job_that_a_checkout_hook_leaves_running_does_not_hold_up_the_run(lab, job):
    done = lab.folder / "done"
    hook = f"#!/bin/sh\nuntil [ -e '{done}' ]; do sleep 0.02; done &\n"
    lab.write(lab.project / ".git/hooks/post-checkout", hook).chmod(0o755)
    assert job("a", f"touch made '{done}'").exists()


@full
def test_what_a_failed_setup_has_made_does_not_keep_its_worktree(lab, acptree):
    acptree("run", "pi", "hello", "--worktree", "--setup", "touch half; false", status=1)
    assert branches(lab.project) == []


@full
def test_an_edit_in_a_worktree_whose_setup_did_not_end_is_kept_and_named(lab, acptree, threads):
    acptree("run", "pi", "hello", "--worktree", "--name=a", "--setup=kill -9 $PPID", status=-9)
    [worktree] = (threads.state / "worktrees").iterdir()
    lab.write(worktree / "notes.txt", "mended by hand\n")
    assert ".kept: notes.txt" in acptree("run", "pi", "hello", "--worktree", "--name=a", "--setup=true").stderr
    assert [each.read_text() for each in threads.state.rglob("*.kept/notes.txt")] == ["mended by hand\n"]


@full
@pytest.mark.parametrize(("name", "reason"), [("taken", "exists, and is not acptree's"), ("a b", "not a valid branch")])
def test_a_name_that_cannot_be_a_new_branch_is_refused_and_no_branch_is_touched(lab, acptree, name, reason):
    git(lab.project, "branch", "acptree/taken")
    assert reason in acptree("run", "pi", "hello", "--worktree", "--name", name, status=2).stderr
    assert branches(lab.project) == ["acptree/taken"]


@full
def test_an_untouched_worktree_goes_when_its_detached_thread_closes_and_no_editor_is_offered_that(lab, acptree):
    acptree("run", "pi", "hello", "--worktree", "--detach", "--name=a", "--setup=mkdir .venv; touch .venv/x made")
    acptree("threads", "wait", "a")
    acptree("threads", "close", "a")
    eventually(lambda: not branches(lab.project), "the branch to go")
    assert lab.editor().request("session/list").result()["sessions"] == []
    assert "hello" in acptree("threads", "show", "a").stdout


@full
def test_a_thread_is_continued_by_its_id_from_its_repository_after_its_worktree_has_gone(lab, acptree, job):
    job("a", "touch first")
    acptree("threads", "land", "a")
    lab.script["Go on"] = [[bash("cp first second")], "done"]
    acptree("run", "pi", "Go on", "--session", rows(acptree, "--all")["a"]["id"])
    assert any("Job a" in message.text for message in lab.model.requests[-1].messages)
    assert "second" not in texts(lab.project)
    acptree("threads", "land", "a")
    assert "second" in texts(lab.project)


@full
def test_a_thread_is_continued_by_its_name_from_another_folder_of_its_repository(lab, acptree, job):
    worktree = job("a", "touch first")
    (lab.project / "inner").mkdir()
    lab.script["Go on"] = [[bash("touch second")], "done"]
    acptree("run", "pi", "Go on", "--name=a", cwd=lab.project / "inner")
    assert (worktree / "second").exists()


@full
@pytest.mark.parametrize("words", [("land",), ("delete", "--yes")])
def test_a_name_that_the_project_does_not_have_removes_no_other_thread(lab, acptree, job, words):
    worktree = job("a", "touch made")
    acptree("threads", *words, rows(acptree, "--all")["a"]["id"][:2], status=1)
    acptree("threads", *words, "a", status=1, cwd=repository(lab.folder / "other", FILES))
    assert worktree.exists()


# Landing

OBSTACLES = {
    "a conflict": ("echo theirs > notes.txt; git commit -qam Theirs", "notes.txt"),
    "uncommitted work in the same file": ("echo mine >> notes.txt", "notes.txt"),
    "an untracked file of the same name": ("echo mine > new", "new"),
    "an ignored file of the same name": ("echo new >> .gitignore; echo mine > new", "new"),
    "no branch": ("git checkout -q --detach", "no branch"),
    "a branch without the job's start": ("git commit -q --amend -m Other", "does not have"),
}


@full
@pytest.mark.parametrize(("obstacle", "named"), OBSTACLES.values(), ids=OBSTACLES)
def test_landing_changes_nothing_and_names_the_cause_with(lab, acptree, job, obstacle, named):
    worktree = job("a", "echo ours > notes.txt; echo ours > new")
    subprocess.run(obstacle, shell=True, cwd=lab.project, env=lab.env, check=True)
    before = whole_state(lab.project), whole_state(worktree)
    assert named in acptree("threads", "land", "a", status=1).stderr
    assert (whole_state(lab.project), whole_state(worktree)) == before


@full
def test_a_merge_that_git_gives_up_halfway_is_taken_back(lab, acptree, job):
    job("a", "echo more >> greet.py; rm notes.txt; touch made; echo data > z.bin")
    lab.write(lab.project / ".git/info/attributes", "*.bin filter=large\n")
    for setting in ("clean cat", "smudge false", "required true"):
        shell(lab, f"git config filter.large.{setting}")
    before = whole_state(lab.project)
    assert "smudge filter" in acptree("threads", "land", "a", status=1).stderr
    assert whole_state(lab.project) == before


@full
def test_work_is_committed_on_a_branch_that_is_set_to_squash(lab, acptree, job):
    git(lab.project, "config", "branch.master.mergeOptions", "--squash")
    job("a", "touch made")
    acptree("threads", "land", "a")
    assert b"made" in git(lab.project, "ls-tree", "HEAD")


def land_without_privileges(lab, name):
    """Root would read and delete any folder."""
    launcher = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    command = [*launcher, ACPTREE, "threads", "land", name]
    return subprocess.run(command, env=lab.env, cwd=lab.project, capture_output=True, text=True, check=True)


@full
def test_a_read_only_folder_goes_with_its_worktree(lab, threads, job):
    job("a", "mkdir __pycache__; touch made __pycache__/cached; chmod a-w __pycache__")
    land_without_privileges(lab, "a")
    assert list(threads.state.rglob("cached")) == []


@full
def test_a_folder_that_cannot_be_read_stays_and_the_rest_is_said_to_have_landed(lab, job):
    worktree = job("a", "mkdir closed; touch made closed/work; chmod 0 closed")
    done = land_without_privileges(lab, "a")
    (worktree / "closed").chmod(0o700)
    assert "Landed 1 file" in done.stdout
    assert "could not be cleared away" in done.stderr
    assert (worktree / "closed/work").exists()


@full
@pytest.mark.parametrize(
    ("begun", "named"),
    [
        ("GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -i HEAD~2", "rebase"),
        ("git checkout -q --detach HEAD~2 && git merge --no-ff --no-commit @{-1}~1", "merge"),
        ("git checkout -q --detach HEAD~2 && git cherry-pick @{-1}~1 @{-1}~1 @{-1}~1^ @{-1}", "cherry-pick"),
        ("git revert --no-commit HEAD", "revert"),
        ("git bisect start HEAD HEAD~2", "bisection"),
    ],
    ids=lambda value: value if " " not in value else "",
)
def test_work_in_the_middle_of_a_git_operation_is_not_landed(lab, acptree, job, begun, named):
    job("half", f"for name in a b; do touch $name; git add $name; git commit -qm $name; done; {begun}")
    before = whole_state(lab.project)
    assert named in acptree("threads", "land", "half", status=1).stderr
    assert whole_state(lab.project) == before


@full
def test_a_job_lands_after_its_repository_has_moved(lab, acptree, job):
    job("moved", "echo new > made")
    place = lab.project.rename(lab.project.with_name("elsewhere"))
    lab.project.mkdir()
    acptree("threads", "land", "moved", cwd=place)
    assert (place / "made").read_text() == "new\n"
    assert branches(place) == []


@full
def test_a_copy_of_a_repository_does_not_take_its_jobs(lab, acptree, job):
    job("mine", "touch made")
    copy = shutil.copytree(lab.project, lab.project.with_name("copy"))
    acptree("threads", "land", "mine", cwd=copy, status=1)
    acptree("threads", "land", "mine")
    assert (lab.project / "made").exists()


@full
def test_a_landed_commit_says_what_was_asked_for(lab, acptree, job):
    job("one", "touch one")
    acptree("threads", "land", "one")
    assert git(lab.project, "log", "-1", "--format=%s").decode().strip() == "Job one"
    lab.script["More"] = [[bash("touch two")], "done"]
    acptree("run", "pi", "More, please\n\nIn detail.", "--name", "one")
    acptree("threads", "land", "one")
    assert git(lab.project, "log", "-1", "--format=%s").decode().strip() == "More, please"


@full
def test_a_git_that_fails_in_silence_is_named(lab, acptree, job):
    job("quiet", "touch made")
    wrapper = f'#!/bin/sh\ncase "$*" in *--ff-only*) exit 9;; esac\nexec {shutil.which("git")} "$@"\n'
    lab.write(lab.folder / "silent/git", wrapper).chmod(0o755)
    lab.env["PATH"] = f"{lab.folder / 'silent'}:{lab.env['PATH']}"
    assert "`git merge` exited with 9" in acptree("threads", "land", "quiet", status=1).stderr


@full
@pytest.mark.parametrize("more", [(), ("--max-turns=2",)])
def test_a_new_check_for_an_open_thread_is_named_as_what_would_not_hold(acptree, more):
    acptree("run", "pi", "hello", "--detach", "--name=open", "--until=true", *more)
    refusal = acptree("run", "pi", "hello", "--name=open", "--until=false", *more, status=2).stderr
    assert "--until" in refusal
    assert ("--max-turns" in refusal) == bool(more)


@full
def test_a_conflict_that_the_agent_has_resolved_lands(lab, acptree, job):
    job("a", "echo ours > notes.txt")
    lab.write(lab.project / "notes.txt", "theirs\n")
    git(lab.project, "commit", "-qam", "Theirs")
    lab.script["Merge"] = [
        [bash("git commit -qam Ours; git merge master; echo both > notes.txt; git commit -qam Both")],
        "ok",
    ]
    acptree("run", "pi", "Merge", "--name", "a")
    acptree("threads", "land", "a")
    assert texts(lab.project)["notes.txt"] == "both\n"


@full
def test_a_check_sees_the_merged_result_and_its_failure_lands_nothing(lab, acptree, job):
    job("a", "touch ours", "--setup=touch prepared")
    lab.write(lab.project / "theirs", "")
    git(lab.project, "add", "theirs")
    git(lab.project, "commit", "-qm", "Theirs")
    before = whole_state(lab.project)
    assert "exited with 3" in acptree("threads", "land", "a", "--check", "exit 3", status=1).stderr
    assert whole_state(lab.project) == before
    acptree("threads", "land", "a", "--check", "ls ours theirs prepared")
    assert texts(lab.project).keys() - FILES.keys() == {"ours", "theirs"}
    assert branches(lab.project) == []


@full
def test_a_commit_that_the_user_drops_after_a_failed_check_does_not_come_back_with_the_job(lab, acptree, job):
    job("a", "touch good")
    shell(lab, "touch bad; git add bad; git commit -qm Bad")
    acptree("threads", "land", "a", "--check", "test ! -e bad", status=1)
    git(lab.project, "reset", "--hard", "HEAD~")
    assert "bad" not in acptree("threads", "diff", "a").stdout
    assert "does not have" in acptree("threads", "land", "a", status=1).stderr


@full
def test_a_check_does_not_write_over_an_ignored_file_of_the_jobs(lab, acptree, job):
    worktree = job("a", "touch made; echo KEY=new > .env")
    shell(lab, "touch .env; git add -f .env; git commit -qm Theirs")
    assert ".env" in acptree("threads", "land", "a", "--check", "true", status=1).stderr
    assert (worktree / ".env").read_text() == "KEY=new\n"


@full
def test_a_check_sees_a_submodule_as_the_merged_result_has_it(lab, acptree, job):
    add_submodule(lab)
    job("a", "touch made")
    shell(lab, "echo newer > lib/lib.txt; git -C lib commit -qam Newer; git commit -qam Newer")
    acptree("threads", "land", "a", "--check", "grep newer lib/lib.txt")


@full
def test_an_ignored_file_that_the_job_has_changed_is_kept_and_named(lab, acptree, job):
    job("a", "echo KEY=new > .env; mkdir __pycache__; touch __pycache__/x.pyc made")
    done = acptree("threads", "land", "a", "--json")
    assert texts(Path(json.loads(done.stdout)["keptIn"])) == {".env": "KEY=new\n"}
    assert ".env" in done.stderr


@full
def test_a_repository_that_the_job_has_made_is_not_landed_or_removed(lab, acptree, job):
    worktree = job("a", "git init -q inner; cd inner; touch f; git add f; git commit -qm Inner")
    assert "inner" in acptree("threads", "land", "a", status=1).stderr
    assert (worktree / "inner/f").exists()


@full
def test_a_file_of_the_setups_that_the_job_has_committed_lands_with_its_later_changes(lab, acptree, job):
    job("a", "git add -A; git commit -qm Work; echo later >> lock", "--setup=echo first > lock")
    acptree("threads", "land", "a")
    assert texts(lab.project)["lock"] == "first\nlater\n"


@full
def test_what_the_setup_has_made_is_not_landed_even_if_the_job_stops_ignoring_it(lab, acptree, job):
    job("a", "echo dist > .gitignore", "--setup=echo KEY=secret > .env; echo six >> notes.txt")
    acptree("threads", "land", "a")
    assert texts(lab.project) == {**FILES, ".gitignore": "dist\n"}


@full
def test_work_outside_a_sparse_checkout_lands(lab, acptree, job):
    shell(lab, "mkdir near far; touch near/f far/f; git add .; git commit -qm More; git sparse-checkout set near")
    job("a", "mkdir far; echo work > far/f; touch made")
    acptree("threads", "land", "a")
    assert git(lab.project, "show", "HEAD:far/f") == b"work\n"


@full
def test_a_new_setup_is_refused_while_a_thread_has_the_worktree_open(acptree):
    acptree("run", "pi", "hello", "--worktree", "--detach", "--name=a", "--setup=true")
    assert "worktree open" in acptree("run", "pi", "hello", "--name=a", "--setup=touch more", status=1).stderr


@full
def test_an_ignored_file_is_kept_in_a_tracked_folder_that_looks_like_a_tools(lab, acptree, job):
    shell(lab, "mkdir node_modules; touch node_modules/fixture; git add .; git commit -qm Fixture")
    job("a", "echo KEY=new > node_modules/.env")
    done = acptree("threads", "land", "a", "--json")
    assert texts(Path(json.loads(done.stdout)["keptIn"])) == {"node_modules/.env": "KEY=new\n"}


@full
@pytest.mark.parametrize("place", ["--detach", "-b other"])
def test_a_commit_that_the_job_has_switched_away_from_is_named_and_kept(lab, acptree, job, place):
    job("a", f"git checkout -q {place}; touch made; git add made; git commit -qm Precious; git checkout -q -")
    assert "Precious" in acptree("threads", "diff", "a").stderr
    assert ("Precious" in acptree("threads", "delete", "a", status=1).stderr) == (place == "--detach")
    assert "commits that were not landed" in acptree("threads", "land", "a").stderr
    assert b"Precious" in git(lab.project, "log", "--branches")


@full
def test_a_commit_that_the_job_has_returned_to_and_amended_is_not_kept(lab, acptree, job):
    away = "git checkout -q --detach master; git checkout -q -"
    job("a", f"touch made; git add made; git commit -qm First; {away}; git commit -q --amend -m Second")
    acptree("threads", "land", "a")
    assert branches(lab.project) == []


@full
def test_a_stash_and_a_change_outside_the_worktree_are_named(lab, acptree, job):
    job("a", f"echo work >> notes.txt; git stash; echo stray >> '{lab.project}/greet.py'")
    left_out = json.loads(acptree("threads", "diff", "a", "--json").stdout)["leftOut"]
    assert list(left_out) == ["stash@{0}", str(lab.project / "greet.py")]
    assert "greet.py" in acptree("threads", "land", "a", status=1).stderr


@full
@pytest.mark.parametrize(("more", "work"), [("touch new; git add -A", "true"), ("true", "git stash; git stash pop")])
def test_an_edit_of_the_setups_that_is_staged_or_written_again_is_not_landed(lab, acptree, job, more, work):
    job("a", f"{work}; touch made", f"--setup=echo local >> notes.txt; {more}")
    acptree("threads", "land", "a")
    assert texts(lab.project) == {**FILES, "made": ""}


@full
def test_what_a_killed_setup_has_left_is_not_landed(lab, acptree, job):
    setup = f"--setup={LITTER}; git init -q cloned; kill -9 $PPID"
    acptree("run", "pi", "hello", "--worktree", "--name=a", setup, status=-9)
    job("a", "touch made")
    acptree("threads", "land", "a")
    assert texts(lab.project) == {**FILES, "made": ""}


@full
@pytest.mark.parametrize(("ending", "status"), [("kill -9 $PPID", -9), ("true", 0)])
def test_a_later_setup_is_told_from_the_work_before_it(lab, acptree, job, ending, status):
    job("a", "mkdir new; touch new/made")
    acptree("run", "pi", "hello", "--name=a", f"--setup=touch half new/half; {ending}", status=status)
    acptree("threads", "land", "a")
    assert texts(lab.project) == {**FILES, "new/made": ""}


@full
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("kill -INT $PPID; sleep 60", 130),
        ("kill -9 $PPID", -9),
        ('git -C "$PROJECT" commit -q --allow-empty -m Meanwhile', 1),
    ],
)
def test_what_a_check_has_changed_is_not_landed_after_a_landing_that_was_cut_short(lab, acptree, job, ending, status):
    lab.env["PROJECT"] = str(lab.project)
    job("a", "touch made")
    acptree("threads", "land", "a", "--check", f"{LITTER}; {ending}", status=status)
    assert re.findall(r"diff --git a/(\S+)", acptree("threads", "diff", "a").stdout) == ["made"]
    acptree("threads", "land", "a")
    assert texts(lab.project) == {**FILES, "made": ""}


@full
def test_an_editors_work_after_a_killed_check_is_landed_without_the_checks(lab, acptree, job):
    worktree = job("a", "touch made")
    acptree("threads", "land", "a", "--check", f"{LITTER}; kill -9 $PPID", status=-9)
    lab.script["Go on"] = [[bash("touch more")], "done"]
    editor = lab.editor("pi", "--no-spare")
    thread = editor.load(rows(acptree, "--all")["a"]["id"], cwd=str(worktree))
    thread.say("Go on")
    assert "did not end" in str(thread.updates())
    editor.close()
    acptree("threads", "land", "a")
    assert texts(lab.project) == {**FILES, "made": "", "more": ""}


@pytest.fixture
def orphan(lab, acptree):
    """A job named `a`, made from a linked worktree that has since been removed."""
    linked = lab.folder / "linked"
    git(lab.project, "worktree", "add", "-q", str(linked))
    lab.script["Job a"] = [[bash("touch made")], "Did a"]
    acptree("run", "pi", "Job a", "--worktree", "--name=a", cwd=linked)
    git(lab.project, "worktree", "remove", str(linked))


@full
@pytest.mark.parametrize("by", ["name", "id"])
def test_a_job_lands_after_the_linked_worktree_that_it_was_made_from_has_gone(lab, acptree, orphan, by):
    assert "now belongs to" in acptree("threads", "land", rows(acptree, "--all")["a"][by]).stderr
    assert "made" in texts(lab.project)
    assert branches(lab.project) == []


@full
def test_such_a_job_is_continued_by_its_name(lab, acptree, orphan):
    lab.script["Go on"] = [[bash("cp made more")], "done"]
    acptree("run", "pi", "Go on", "--name=a")
    assert any("Job a" in message.text for message in lab.model.requests[-1].messages)
    acptree("threads", "land", "a")
    assert "more" in texts(lab.project)


@full
def test_another_repository_does_not_take_such_a_job(lab, acptree, orphan):
    other = repository(lab.folder / "other", FILES)
    assert (
        "another of its checkouts"
        in acptree("threads", "land", rows(acptree, "--all")["a"]["id"], cwd=other, status=1).stderr
    )


@full
def test_what_a_failed_check_has_changed_is_kept_and_never_landed(lab, acptree, threads, job):
    job("a", "touch made")
    acptree("threads", "land", "a", "--check", "touch report; echo x >> notes.txt; rm greet.py; false", status=1)
    acptree("threads", "land", "a")
    assert texts(lab.project) == {**FILES, "made": ""}
    assert len(list(threads.state.rglob("*.kept/report"))) == 1


@full
def test_a_job_that_has_amended_the_commit_it_was_made_from_is_not_landed(lab, acptree, job):
    shell(lab, "touch debug; git add debug; git commit -qm Unfinished")
    job("a", "git mv debug made; git commit -q --amend -m Finished")
    assert "no longer has the commit" in acptree("threads", "land", "a", status=1).stderr


@full
def test_a_branch_that_the_user_has_checked_out_is_not_checked_out_again(lab, acptree, job):
    git(lab.project, "worktree", "remove", str(job("a", "git commit -q --allow-empty -m Work")))
    git(lab.project, "checkout", "-q", "acptree/a")
    assert "is checked out in" in acptree("run", "pi", "hello", "--name=a", status=2).stderr


@full
def test_an_included_link_leads_into_the_worktree_or_to_the_same_place_outside(lab, job):
    lab.write(lab.project / ".worktreeinclude", ".env\n.venv\n")
    (lab.project / ".env").symlink_to("../secrets")
    (lab.project / ".venv").symlink_to(lab.project / "notes.txt")
    worktree = job("a", "touch made")
    assert (worktree / ".env").resolve() == lab.folder / "secrets"
    assert (worktree / ".venv").resolve() == worktree / "notes.txt"


@full
def test_a_merge_whose_branch_cannot_be_moved_is_taken_back(lab, acptree, job):
    job("a", "echo more >> greet.py; rm notes.txt; touch made")
    shell(lab, "touch staged; git add staged; touch .git/refs/heads/master.lock")
    before = whole_state(lab.project)
    acptree("threads", "land", "a", status=1)
    assert whole_state(lab.project) == before


@full
@pytest.mark.offline
def test_delete_removes_claudes_own_transcript_of_a_landed_job(lab, acptree):
    lab.script["Go"] = [[Agent(lab, "claude").shell("touch made")], "done"]
    acptree("run", "claude", "Go", "--worktree", "--name=a", "--approve=all")
    acptree("threads", "land", "a")
    assert list(lab.home.glob(".claude/projects/*/*.jsonl"))
    assert acptree("threads", "delete", "a", "--yes").stderr == ""
    assert not list(lab.home.glob(".claude/projects/*/*.jsonl"))


@full
@pytest.mark.offline
@pytest.mark.parametrize(("engine", "reason"), [("codex", "only archives"), ("opencode", "no way to delete")])
def test_delete_says_what_an_agent_keeps_and_how_to_remove_that(lab, acptree, engine, reason):
    Agent(lab, engine)
    acptree("run", engine, "Go", "--name=a")
    said = acptree("threads", "delete", "a", "--yes").stderr
    assert reason in said
    command = said.split("`")[1].split() + (["--force"] if engine == "codex" else [])  # It would ask.
    subprocess.run(command, env=lab.env, cwd=lab.project, stdin=subprocess.DEVNULL, check=True, timeout=60)
    assert not list(lab.home.glob(".codex/*sessions/**/*.jsonl"))


@full
@pytest.mark.offline
def test_a_run_that_is_not_to_be_saved_says_that_codex_has_archived_it(lab, acptree):
    Agent(lab, "codex")
    assert "only archives" in acptree("run", "codex", "Go", "--no-save").stderr


def add_submodule(lab):
    library = repository(lab.folder / "library", {"lib.txt": "lib\n"})
    git(lab.project, "submodule", "add", "-q", str(library), "lib")
    git(lab.project, "commit", "-qm", "Add a library")


def shell(lab, command):
    subprocess.run(command, shell=True, cwd=lab.project, env=lab.env, check=True)


# What the user has done to the submodule, and what the job does in it.
IN_A_SUBMODULE = {
    "one that git is told to ignore": (
        "git config -f .gitmodules submodule.lib.ignore all; git commit -qam Ignore",
        "git commit -q --allow-empty -m Work",
    ),
    "one that is not checked out": ("git submodule -q deinit lib", "touch new"),
    "a branch": ("true", "git checkout -qb work; git commit -q --allow-empty -m Work; git checkout -q -"),
    "a commit that it has left": ("true", "git commit -q --allow-empty -m Work; git checkout -q HEAD~"),
    "a stash": ("true", "echo work > lib.txt; git stash"),
}


@full
@pytest.mark.parametrize(("before", "work"), IN_A_SUBMODULE.values(), ids=IN_A_SUBMODULE)
def test_work_in_a_submodule_that_git_does_not_show_is_not_removed(lab, acptree, job, before, work):
    add_submodule(lab)
    shell(lab, before)
    worktree = job("a", f"cd lib; {work}")
    assert "by hand" in acptree("threads", "land", "a", status=1).stderr
    assert "\n  lib" in acptree("threads", "delete", "a", status=1).stderr
    assert worktree.exists()


@full
@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_a_changed_file_that_git_is_told_to_pass_over_is_kept(acptree, job, mark):
    job("a", f"git update-index {mark} notes.txt; echo work > notes.txt")
    done = acptree("threads", "land", "a", "--json")
    assert texts(Path(json.loads(done.stdout)["keptIn"])) == {"notes.txt": "work\n"}


@full
def test_an_ignored_file_in_a_new_folder_is_kept(acptree, job):
    job("a", "mkdir -p new/inner; touch new/inner/made; echo KEY=new > new/inner/.env")
    done = acptree("threads", "land", "a", "--json")
    assert texts(Path(json.loads(done.stdout)["keptIn"])) == {"new/inner/.env": "KEY=new\n"}


@full
def test_a_thread_at_work_is_not_landed(lab, acptree):
    lab.script["Go"] = [[bash("touch made; sleep 100")], "done"]
    acptree("run", "pi", "Go", "--worktree", "--detach", "--name=a")
    assert "still working" in acptree("threads", "land", "a", status=1).stderr
    assert acptree("threads", "wait", "a", "--timeout=0.1", status=3).stdout == "a: working.\n"


@full
@pytest.mark.parametrize("calls", range(1, 60, 4))
def test_a_kill_at_any_moment_of_landing_leaves_the_project_as_it_was_or_landed(lab, acptree, job, calls):
    """A stand-in for git kills the command at its nth call, and then does its work."""
    job("a", "echo six >> notes.txt; mkdir new; seq 300 | sed s,^,new/, | xargs touch")
    lab.write(lab.project / "theirs", "")
    git(lab.project, "add", "theirs")
    git(lab.project, "commit", "-qm", "Theirs")
    lab.write(lab.project / "greet.py", "mine\n")
    before = whole_state(lab.project)
    counter = lab.folder / "calls"
    killer = f'echo >> {counter}; case "$(wc -l < {counter}) $*" in "{calls} "*|*--ff-only*) kill -9 $PPID;; esac'
    if calls > 50:
        killer = f'case "$*" in *"{"worktree remove" if calls > 55 else "branch --quiet"}"*) kill -9 $PPID;; esac'
    script = f'#!/bin/sh\n{killer}\nexec /usr/bin/git "$@"\n'
    lab.write(lab.folder / "bin/git", script).chmod(0o755)
    env = {**lab.env, "PATH": f"{lab.folder}/bin:{lab.env['PATH']}"}
    assert subprocess.run([ACPTREE, "threads", "land", "a"], env=env, cwd=lab.project).returncode == -signal.SIGKILL
    eventually(lambda: not [each for each in lab.processes() if "git" in " ".join(each.cmdline())], "git to end")
    if whole_state(lab.project) != before:
        assert git(lab.project, "status", "--porcelain") == b" M greet.py\n"
    subprocess.run([ACPTREE, "threads", "land", "a"], env=lab.env, cwd=lab.project)
    assert len(os.listdir(lab.project / "new")) == 300
    assert git(lab.project, "status", "--porcelain") == b" M greet.py\n"
    assert branches(lab.project) == []


# Outcomes

ENDINGS = {
    "failed": ([[Fail(400, "no such model")]], [], 1, "no such model"),
    "limit": ([[bash("sleep 100")]], ["--max-time=4"], 3, "--max-time"),
    "refused": ([[bash("true")], "done"], ["--approve=none"], 5, "did not allow"),
}


@full
@pytest.mark.parametrize(("outcome", "ending"), ENDINGS.items(), ids=ENDINGS)
def test_a_stored_thread_has_its_outcome_and_its_cause(lab, acptree, outcome, ending):
    lab.script["Go"], flags, status, cause = ending
    acptree("run", "pi", "Go", "--name=a", *flags, status=status)
    assert rows(acptree, "--since=1h")["a"]["outcome"] == outcome
    acptree("threads", "wait", "a", status=status)
    assert acptree("threads", "show", "a").stdout.count(cause) == 1


@full
def test_a_thread_whose_host_was_killed_has_failed(lab, acptree, threads):
    lab.script["Go"] = [[bash("echo $$ > pid; sleep 100")], "done"]
    acptree("run", "pi", "Go", "--detach", "--name=a")
    lab.process_in("pid")
    waiting = threads.start("wait", "a")
    threads.hosts()[0].kill()
    assert waiting.process.wait(20) == 1
    waiting.shows("acptree was ended before this turn did")


@full
def test_wait_does_not_take_a_suspended_run_for_one_that_has_failed(lab, acptree):
    lab.script["Go"] = [[bash("touch begun; sleep 100")], "done"]
    command = [ACPTREE, "run", "pi", "Go", "--name=a"]
    with subprocess.Popen(command, env=lab.env, cwd=lab.project, stdin=subprocess.DEVNULL) as run:
        try:
            eventually((lab.project / "begun").exists, "the command")
            run.send_signal(signal.SIGSTOP)
            assert acptree("threads", "wait", "a", "--timeout=0.1", status=3).stdout == "a: working.\n"
        finally:
            run.send_signal(signal.SIGCONT)
            run.terminate()


@full
def test_attach_says_which_prompt_an_earlier_failure_is_about(lab, acptree):
    lab.script["First"] = [[Fail(400, "no such model")]]
    acptree("run", "pi", "First", "--detach", "--name=a")
    acptree("threads", "wait", "a", status=1)
    acptree("threads", "send", "a", "Second", "--no-wait")
    acptree("threads", "wait", "a")
    assert "A prompt failed: First" in acptree("threads", "attach", "a").stderr


@full
def test_wait_returns_when_a_thread_needs_a_person(lab, acptree):
    lab.script["Go"] = [[bash("true")], "done"]
    acptree("run", "pi", "Go", "--detach", "--name=a", "--permission=ask")
    assert acptree("threads", "wait", "a", status=5).stdout == "a: waiting.\n"
    acptree("threads", "allow", "a")
    acptree("threads", "wait", "a")


@full
def test_the_list_is_narrowed_and_totals_the_cost(lab, acptree):
    other = lab.folder / "other"
    other.mkdir()
    acptree("run", "pi", "hello", "--name=here")
    acptree("run", "pi", "hello", "--name=there", cwd=other)
    acptree("run", "pi", "/jobs", "--name=here")
    assert [(row["outcome"], row["cost"] > 0) for row in rows(acptree, "--all").values()] == [("finished", True)] * 2
    assert list(rows(acptree, "--project", str(other))) == ["there"]
    assert rows(acptree, "--since", time.strftime("%Y-%m-%d", time.localtime(time.time() + 2 * 86400))) == {}
    assert "in all" in acptree("threads", "--all").stdout


@full
def test_attach_shows_the_last_turn_of_a_sleeping_thread_with_a_failed_commands_status_and_output(
    lab, acptree, threads
):
    lab.script["Go"] = [[bash("echo last $((1 + 1)); exit 4")], "It broke."]
    acptree("run", "pi --sleep-after=0.1", "Go", "--detach", "--name=a")
    eventually(lambda: "asleep" in threads.states().values(), "the thread to sleep")
    shown = acptree("threads", "attach", "a").stdout
    for part in ("exit status 4", "last 2", "It broke."):
        assert part in shown


@full
def test_attach_shows_a_failed_commands_status_and_output_in_a_thread_that_is_awake(lab, acptree):
    lab.script["Go"] = [[bash("echo last $((1 + 1)); exit 4")], "It broke."]
    acptree("run", "pi", "Go", "--detach", "--name=a")
    acptree("threads", "wait", "a")
    assert "! exit status 4\n  last 2" in acptree("threads", "attach", "a").stderr


@full
def test_every_engines_stored_thread_is_shown_found_and_deleted(lab, rig, threads):
    lab.env |= rig.env
    editor = rig.editor()
    thread = editor.new()
    thread.say(rig.answers("The Größe of it"))
    editor.close()
    assert "The Größe of it" in threads("show", thread.id).stdout
    assert [row["id"] for row in json.loads(threads("search", "GRÖSSE", "the", "--json").stdout)] == [thread.id]
    threads("search", "nowhere", status=1)
    threads("delete", thread.id, status=1, input="")
    threads("delete", thread.id, "--yes")
    threads("show", thread.id, status=1)
    assert [path for path in threads.state.rglob(f"*{thread.id}*") if path.suffix in (".json", ".jsonl")] == []


@full
@pytest.mark.offline
def test_a_turn_that_acptree_has_stored_itself_is_shown_whole(lab, acptree):
    lab.script["Go"] = ["Done."]
    Agent(lab, "claude")
    acptree("run", "claude", "Go", "--name=a", "--until=exit 4", "--max-turns=1", status=3)
    done = acptree("threads", "show", "a")
    assert "exit status 4" in done.stdout
    assert "left out" not in done.stderr


@full
def test_search_finds_a_thread_that_pi_has_stored_in_another_folder(lab, acptree):
    acptree("run", "pi", "A needle", "--", "--session-dir", str(lab.folder / "sessions"))
    assert "A needle" in acptree("threads", "search", "needle").stdout


@full
@pytest.mark.parametrize("way", ["project", "user", "variable", "argument"])
def test_a_job_keeps_its_history_after_landing_if_pi_is_to_store_threads_in_the_repository(lab, acptree, job, way):
    flags = ("--", "--session-dir", "chats") if way == "argument" else ()
    if way == "project":
        lab.write(lab.project / ".pi/settings.json", '{"sessionDir": "chats"}')
        shell(lab, "git add .; git commit -qm Settings")
        lab.write(lab.agent_folder / "trust.json", json.dumps({str(lab.project): True}))
    elif way == "user":
        lab.settings(sessionDir="chats")
    elif way == "variable":
        lab.env["PI_CODING_AGENT_SESSION_DIR"] = "chats"
    job("a", "touch made", *flags)
    assert "Landed 1 file" in acptree("threads", "land", "a").stdout
    assert "Did a" in acptree("threads", "show", "a").stdout
    acptree("run", "pi", "Go on", "--name=a", *flags)
    assert any("Job a" in message.text for message in lab.model.requests[-1].messages)


@full
def test_diff_of_a_thread_without_a_worktree_is_a_patch_of_its_own_changes(lab, acptree):
    lab.script["Go"] = [[bash("echo six >> notes.txt; rm greet.py; echo new > new")], "done"]
    acptree("run", "pi", "Go", "--name=a")
    lab.write(lab.project / "mine", "mine\n")
    lab.write(lab.folder / "patch", acptree("threads", "diff", "a").stdout)
    git(lab.project, "apply", "--reverse", str(lab.folder / "patch"))
    assert texts(lab.project) == {**FILES, "mine": "mine\n"}


@full
def test_delete_names_the_work_that_was_not_landed_and_removes_it_only_when_told(lab, acptree, job):
    worktree = job("a", "touch made")
    assert "made" in acptree("threads", "delete", "a", status=1).stderr
    assert (worktree / "made").exists()
    acptree("threads", "delete", "a", "--yes")
    assert not worktree.exists()
    assert branches(lab.project) == []


@full
@pytest.mark.parametrize("then", ["git checkout -q --detach master", 'rm -rf "$PWD"'])
def test_delete_names_a_commit_that_only_the_branch_has(acptree, job, then):
    job("a", f"touch made; git add made; git commit -qm Precious; {then}")
    assert "Precious" in acptree("threads", "delete", "a", status=1).stderr


@full
def test_diff_names_what_its_patch_leaves_out(acptree, job):
    job("a", "touch first", "--setup=mkdir generated; touch generated/code")
    acptree("threads", "land", "a")
    job("a", "touch generated/mine")
    assert list(json.loads(acptree("threads", "diff", "a", "--json").stdout)["leftOut"]) == [
        "generated",
        "its earlier work",
    ]


@full
def test_diff_shows_the_branch_of_a_worktree_whose_folder_was_deleted(acptree, job):
    shutil.rmtree(job("a", "echo work > made; git add made; git commit -qm Work"))
    assert "+++ b/made" in acptree("threads", "diff", "a").stdout


@full
def test_delete_asks_again_about_work_that_was_done_while_it_asked(lab, acptree):
    go = lab.folder / "go"
    lab.script["Go"] = [[bash(f"until [ -e {go} ]; do sleep 0.02; done; touch late")], "done"]
    acptree("run", "pi", "Go", "--worktree", "--detach", "--name=a")
    keyboard, terminal = os.openpty()
    options = {"env": lab.env, "cwd": lab.project, "stdin": terminal, "stderr": subprocess.PIPE}
    with subprocess.Popen([ACPTREE, "threads", "delete", "a"], **options) as deleting:
        deleting.stderr.read(len("Delete"))
        go.touch()
        acptree("threads", "wait", "a")
        os.write(keyboard, b"y\nn\n")
        said = deleting.stderr.read()
    os.close(keyboard)
    os.close(terminal)
    assert b"\n  late" in said
    assert branches(lab.project) == ["acptree/a"]


@full
def test_delete_says_that_it_leaves_a_worktree_which_another_thread_has_too(acptree, job):
    worktree = job("a", "touch made")
    acptree("run", "pi", "hello", "--name=b", cwd=worktree)
    assert "another thread" in acptree("threads", "delete", "a", "--yes").stderr


# Work until it passes


def test_a_check_that_never_passes_ends_at_the_limit_on_turns(lab, acptree):
    done = acptree("run", "pi", "hello", "--until", "echo still $((1 + 1)); false", "--max-turns=2", status=3)
    assert "after 2 turns" in done.stderr
    assert len(lab.model.requests) == 2
    assert "still 2" in lab.model.requests[-1].messages[-1].text


@full
def test_the_time_limit_ends_a_check(lab, acptree):
    acptree("run", "pi", "hello", "--until", "sleep 100", "--max-time=4", status=3)


@full
def test_a_check_runs_in_the_threads_sandbox(lab, acptree):
    acptree("run", "pi", "hello", "--sandbox", "--until", "touch made ~/made", "--max-turns=1", status=3)
    assert (lab.project / "made").exists()
    assert not (lab.home / "made").exists()


@full
def test_a_worktree_that_has_lost_its_git_file_is_neither_landed_nor_removed(lab, acptree, job):
    repository(lab.home, {"dotfile": ""})
    worktree = job("a", "touch made; rm .git")
    assert "not a git repository" in acptree("threads", "land", "a", status=1).stderr
    assert "git cannot read" in acptree("threads", "delete", "a", status=1).stderr
    assert (worktree / "made").exists()
