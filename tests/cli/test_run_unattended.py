"""`acptree run` as scripts and CI use it, over real pi."""

import json
import os
import re
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

from acptree.conformance.model import Call, Pause, Text
from tests.support.lab import ACPTREE, FAKES, eventually

PAGE = Path(__file__).parents[2] / "docs/guide/scripts.md"
IDENTITY = {f"GIT_{who}_{what}": "a@example.org" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def start(lab, *arguments):
    pipe = subprocess.PIPE
    options = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe, "text": True}
    return subprocess.Popen([ACPTREE, *arguments], env=lab.env, cwd=lab.project, **options)


def finish(process):
    output, errors = process.communicate()
    assert "Traceback" not in errors
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def run(lab, *arguments):
    return finish(start(lab, "run", *arguments))


def last_line(done):
    return json.loads(done.stdout.splitlines()[-1])


def prompts(lab):
    return [message.text for message in lab.model.requests[-1].messages if message.role == "user"]


def git(lab, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=lab.project, env=lab.env | IDENTITY, text=True)


def commit(lab):
    for arguments in ["init", "-q"], ["add", "."], ["commit", "-qm", "Begin", "--allow-empty"]:
        git(lab, *arguments)


@pytest.mark.parametrize(
    ("arguments", "status", "ran"),
    [
        (["pi --permission=ask", "--approve=all"], 0, True),
        (["pi", "--approve=none"], 5, False),
        (["pi", "--allow=run:ls"], 5, False),
        (["pi", "--approve=all", "--deny=run:touch"], 0, False),
    ],
)
def test_what_runs_without_a_person_and_the_status_that_says_so(lab, arguments, status, ran):
    lab.script["work"] = [[Text("First this."), Call("bash", {"command": "touch ran"})], "The answer."]
    done = run(lab, arguments[0], "work", "--quiet", *arguments[1:])
    assert done.returncode == status
    assert done.stdout == "The answer.\n"
    assert (lab.project / "ran").exists() == ran
    assert bool(done.stderr) == bool(status)


def test_for_any_agent_approve_reads_allows_only_reads_and_rules_come_first(lab):
    options = [{"optionId": kind, "name": kind, "kind": f"{kind}_once"} for kind in ("allow", "reject")]
    calls = [{"kind": "read"}, {"kind": "edit"}, {"kind": "execute", "rawInput": {"command": "make"}}]
    steps = [
        ["session/request_permission", {"toolCall": {"toolCallId": "t", **each}, "options": options}] for each in calls
    ]
    agent = f"{sys.executable} -S {FAKES / 'acp_agent.py'}"
    done = run(lab, agent, json.dumps(steps), "--approve=reads", "--allow=run:make", "--asking-mode=careful")
    assert [each["outcome"]["optionId"] for each in json.loads(done.stdout)] == ["allow", "reject", "allow"]
    assert done.returncode == 5


def test_runs_with_one_name_take_turns_in_one_thread_and_no_save_leaves_none(lab):
    go = threading.Event()
    lab.script["first"] = [[Pause(until=go), Text("one")]]
    first = start(lab, "run", "pi", "first", "--name=nightly", "--model=org/plain")
    eventually(lambda: lab.model.requests, "the first turn")
    second = start(lab, "run", "pi", "second", "--name=nightly", "--json")
    assert "waiting for another run" in second.stderr.readline()
    go.set()
    assert finish(first).stdout == "one\n"
    thread_id = last_line(finish(second))["sessionId"]
    assert prompts(lab) == ["first", "second"]
    assert lab.model.requests[-1].model == "org/plain"

    assert run(lab, "pi", "third", "--session", thread_id[:-4]).returncode == 0
    assert prompts(lab) == ["first", "second", "third"]
    assert run(lab, "pi", "passing", "--no-save").stdout == "ok\n"
    assert [each["title"] for each in lab.editor("pi", "--no-spare").threads()] == ["nightly"]


def test_a_detached_turn_goes_on_in_the_host_and_a_later_prompt_queues_there(lab):
    go = threading.Event()
    lab.script["long"] = [[Pause(until=go), Text("finished")]]
    lab.script["next"] = [[Call("bash", {"command": "touch ran"})], "queued and done"]
    flags = ["--name=job", "--allow=run:ls"]
    thread_id = run(lab, "pi", "long", "--detach", *flags).stdout.strip()
    try:
        refused = run(lab, "pi", "next", "--name=job", "--deny=run:touch")
        assert refused.returncode == 2
        assert "--deny would not hold" in refused.stderr
        later = start(lab, "run", "pi", "next", *flags)
        go.set()
        done = finish(later)
        assert done.returncode == 5
        assert done.stdout == "queued and done\n"
        assert thread_id in done.stderr
        assert prompts(lab) == ["long", "next"]
        assert not (lab.project / "ran").exists()
    finally:
        go.set()
        finish(start(lab, "threads", "close", thread_id))
        eventually(lambda: not lab.processes(), "the host to end")


def test_a_worktree_keeps_changes_apart_and_is_removed_only_without_any(lab):
    commit(lab)
    lab.script["change"] = [[Call("bash", {"command": "echo new > made"})], "done"]
    changing, idle = (start(lab, "run", "pi", prompt, "--worktree", "--json") for prompt in ("change", "hello"))
    end = last_line(finish(changing))
    assert "worktree" not in last_line(finish(idle))
    made = Path(end["worktree"]["path"], "made")
    assert made.read_text() == "new\n"
    assert end["files"] == [str(made)]
    assert git(lab, "status", "--porcelain") == ""
    assert git(lab, "branch", "--list", "acptree/*", "--format=%(refname:short)").split() == [end["worktree"]["branch"]]
    assert end["cost"] == 0.0009
    assert end["tokens"]["input"] == 200
    assert end["tokens"]["output"] == 20


def test_the_ci_job_in_the_manual_fixes_a_test_and_saves_the_patch(lab):
    [script] = re.findall(r"run: \|\n((?: {10}.*\n)+)", PAGE.read_text())
    lab.write(lab.project / "src/sums.py", "def add(a, b):\n    return a - b\n")
    test = (
        "import unittest, src.sums\nclass T(unittest.TestCase):\n    def test(self): assert src.sums.add(1, 2) == 3\n"
    )
    lab.write(lab.project / "test_sums.py", test)
    lab.write(lab.project / ".gitignore", "__pycache__\n")
    commit(lab)
    tests = [Call("bash", {"command": "python3 -m unittest -v 2>&1"})]
    # Python would take its cached code for current, if the file had the same size within the same second.
    fix = [Call("edit", {"path": "src/sums.py", "edits": [{"oldText": "a - b", "newText": "a + b + 0"}]})]
    lab.script["failing tests"] = [tests, fix, tests, "Fixed."]
    env = lab.env | {"PATH": f"{ACPTREE.parent}{os.pathsep}{lab.env['PATH']}", "RUNNER_TEMP": str(lab.folder)}
    command = ["bash", "-e", "-c", textwrap.dedent(script)]
    assert subprocess.run(command, env=env, cwd=lab.project, stdin=subprocess.DEVNULL).returncode == 0
    assert "+    return a + b" in (lab.folder / "fix.patch").read_text()
    end = json.loads((lab.folder / "run.jsonl").read_text().splitlines()[-1])
    assert end["stopReason"] == "end_turn"
    assert end["files"] == [str(lab.project / "src/sums.py")]
