"""The guards of real Gemini CLI, which acptree does not know, and whose cards show a command only as a title."""

import os
import subprocess

import pytest

from acptree.conformance.model import Call
from acptree.conformance.profile import load_profile
from tests.support.agents import PROGRAMS
from tests.support.lab import ACPTREE

pytestmark = [pytest.mark.full, pytest.mark.offline]


def run(lab, flags, **arguments):
    lab.env |= load_profile("gemini").prepare(lab.home, lab.model.url)
    lab.env["PATH"] = os.pathsep.join(map(str, [*PROGRAMS, lab.env["PATH"]]))
    lab.script["The task"] = [[Call("run_shell_command", arguments)], "done"]
    words = [ACPTREE, "run", "gemini --acp -m gemini-2.5-flash", "The task", "--asking-mode=default", *flags]
    return subprocess.run(words, env=lab.env, cwd=lab.project, input="", capture_output=True, text=True, timeout=80)


@pytest.mark.parametrize(("folder", "is_kept"), [("tests", True), ("src", False)])
def test_a_denied_path_holds_for_a_command_that_begins_in_its_folder(lab, folder, is_kept):
    file = lab.write(lab.project / folder / "a.py", "a\n")
    run(lab, ["--deny=edit:tests/**", "--approve=all"], command="rm a.py", dir_path=folder, description="Tidy [up]")
    assert file.exists() == is_kept


def test_the_user_is_told_why_an_allow_rule_does_not_count(lab):
    done = run(lab, ["--allow=run:touch"], command="touch made")
    assert "cannot be sure what it runs" in done.stderr
    assert not (lab.project / "made").exists()
