"""Real pi: a run says what it drops or leaves behind, and claims only its own work."""

import os
import signal
import subprocess

import pytest

from acptree.conformance.model import Call, Text
from tests.cli.test_run_among_others import PI, STALL, UNTIL_GO, has_begun
from tests.cli.test_run_unattended import commit, finish, git, last_line, run, start
from tests.support.lab import ACPTREE, eventually

pytestmark = pytest.mark.full


def test_the_files_of_a_run_leave_out_those_of_the_next_prompt(lab, threads):
    commit(lab)
    thread_id = run(lab, PI, "hello", "--detach").stdout.strip()
    lab.script["mine"] = [UNTIL_GO, [Text("x" * 50_000 + "\n")] * 60]
    lab.script["theirs"] = [[Call("bash", {"command": "touch theirs"})], "done"]
    process = start(lab, "run", PI, "mine", "--session", thread_id, "--json")
    has_begun(lab)
    threads("send", thread_id, "theirs", "--no-wait")
    (lab.project / "go").touch()
    eventually((lab.project / "theirs").exists, "the next turn")
    eventually(lambda: threads.states() == {thread_id: "idle"}, "its end")
    files = [os.path.basename(each) for each in last_line(finish(process))["files"]]  # Only now is the output read.
    assert "began" in files
    assert "theirs" not in files


def test_max_time_also_ends_the_wait_for_another_terminals_prompt(lab, threads):
    lab.teach({"mine": [UNTIL_GO, "done"], "theirs": STALL})
    process = start(lab, "run", PI, "mine", "--max-time=8")
    has_begun(lab)
    [thread_id] = eventually(threads.states, "the thread")
    threads("send", thread_id, "theirs", "--no-wait")
    (lab.project / "go").touch()
    done = finish(process)
    assert done.returncode == 3
    assert "a later one was stopped" in done.stderr


@pytest.mark.parametrize("damaged", [b"", b'{"version": 1, "thread": 7}'], ids=["empty", "misshapen"])
def test_a_named_run_says_that_the_record_of_its_name_is_damaged(lab, threads, damaged):
    assert "cannot be read" not in run(lab, PI, "one", "--name=night").stderr
    [file] = (threads.state / "names").glob("*.json")
    file.write_bytes(damaged)
    assert "the name night cannot be read" in run(lab, PI, "two", "--name=night").stderr


@pytest.mark.parametrize("command", ["/restart", "/session", "/export"])
def test_text_after_a_command_that_takes_none_is_said_to_be_unused(lab, command):
    options = {"input": "Fix the parser.", "capture_output": True, "text": True, "timeout": 30}
    done = subprocess.run([ACPTREE, "run", PI, command], env=lab.env, cwd=lab.project, **options)
    assert f"{command} takes no text" in done.stderr


def checkout_hook(lab, body):
    commit(lab)
    lab.write(lab.project / ".git/hooks/post-checkout", f"#!/bin/sh\n{body}\n").chmod(0o755)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_during_a_slow_checkout_removes_the_worktree(lab, threads, number):
    checkout_hook(lab, f'echo $$ > "{lab.project}/hook"; exec sleep 25')
    process = start(lab, "run", PI, "hello", "--worktree")
    lab.process_in("hook")
    process.send_signal(number)
    assert finish(process).returncode == 128 + number
    assert not list((threads.state / "worktrees").iterdir())
    assert "acptree/" not in git(lab, "branch")


def test_a_checkout_that_fails_names_the_worktree_in_which_it_has_left_a_file(lab, threads):
    checkout_hook(lab, "touch made; exit 1")
    done = run(lab, PI, "hello", "--worktree")
    [worktree] = (threads.state / "worktrees").iterdir()
    assert worktree.name in done.stderr
