"""Real pi and git: the patch that a terminal gets makes the turn's changes again, byte for byte."""

import subprocess

import pytest

from tests.support.lab import ACPTREE
from tests.support.projects import GIT_ENV, bash, contents, git, repository

pytestmark = pytest.mark.full

SCRIPT = r"""
echo more >> latin; printf 'na\357ve\n' > new-latin
rm was-empty; touch now-empty
echo run > script; echo more >> ../above; chmod +x script ../above
echo more >> 'old (deleted)'; echo a > $'two\nlines'; echo b > $'caf\xe9'; echo c > 'é "q"'
"""


@pytest.mark.parametrize("words", [("run", "pi", "/diff", "--name=job"), ("threads", "diff", "job")])
def test_git_applies_the_patch_of_any_text_files(lab, words):
    project = repository(lab.project, {"above": "a\n", "sub/was-empty": "", "sub/old (deleted)": "o\r\n"})
    (project / "sub/latin").write_bytes(b"caf\xe9\n")
    git(project, "add", "-A")
    git(project, "commit", "-m", "Add Latin-1")

    def acptree(*arguments):
        place = {"env": lab.env, "cwd": project / "sub"}
        return subprocess.run([ACPTREE, *arguments], input=b"", capture_output=True, check=True, **place).stdout

    lab.script["task"] = [[bash(SCRIPT)], "done"]
    acptree("run", "pi", "task", "--name=job")
    after = contents(project)
    patch = acptree(*words)
    git(project, "stash", "--include-untracked")
    subprocess.run(["git", "apply"], cwd=project, env=GIT_ENV, input=patch, check=True)
    assert contents(project) == after
