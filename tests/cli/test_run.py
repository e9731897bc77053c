"""`acptree run`, and other people's clients, over real pi."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys

import pytest

from acptree.conformance.model import Call, Fail, Finish, Pause, Text
from tests.support.lab import ACPTREE, CACHE, assert_gone

GATE = """pi.on("tool_call", async (_, ctx) =>
    (await ctx.ui.confirm("Run it?", "")) ? undefined : { block: true, reason: "no" });"""

IN_A_MACS_TERMINAL = """
import errno, os, trio
from acptree.cli.main import main

async def wait_readable(file, original=trio.lowlevel.wait_readable):
    if os.isatty(file if isinstance(file, int) else file.fileno()):
        raise OSError(errno.EINVAL, "kqueue refuses a terminal")
    await original(file)

trio.lowlevel.wait_readable = wait_readable
os.login_tty(os.dup(0))
main()
"""


def run(lab, *arguments, text=""):
    command = [ACPTREE, "run", *arguments]
    return subprocess.run(command, env=lab.env, cwd=lab.project, input=text, capture_output=True, text=True)


def test_the_answer_goes_to_stdout_and_a_thread_can_be_continued(lab):
    lab.script["work"] = [[Text("Looking."), Call("bash", {"command": "echo hi"})], "Café ☕"]
    first = run(lab, "pi", "work")
    assert first.returncode == 0
    assert first.stdout == "Looking.\nCafé ☕\n"
    session = re.fullmatch(r"> echo hi\nsession: (\S+)\n", first.stderr)[1]

    agent = shlex.join([str(ACPTREE), "pi", "--no-spare"])
    second = run(lab, agent, "-", "--session", session, "--json", text="from stdin")
    lines = [json.loads(line) for line in second.stdout.splitlines()]
    assert lines[0] == {"type": "session", "sessionId": session}
    assert lines[-1].items() >= {"type": "end", "sessionId": session, "stopReason": "end_turn"}.items()
    assert [line["update"]["content"]["text"] for line in lines if "content" in line.get("update", ())] == ["ok"]
    assert [m.text for m in lab.model.requests[-1].messages if m.role == "user"] == ["work", "from stdin"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["pi", "denied"], 1, "the key was revoked"),
        (["pi", "long"], 1, "max_tokens"),
        (["pi", "hello", "--session", "nope"], 4, "no thread with the id"),
        (["sh -c 'echo no good >&2; exit 3'", "hello"], 1, "exited with code 3"),
        (["no-such-agent", "hello"], 2, "no-such-agent"),
        (["pi", "-"], 2, "empty"),
        (["pi", "hello", "--name=a", "--no-save"], 2, "cannot be used with"),
        (["pi", "hello", "--worktree"], 2, "needs a git repository"),
        (["pi", "hello", "--model=none"], 1, "not a choice"),
        (["pi", "stall", "--max-time=0.5"], 3, "--max-time"),
        pytest.param(["pi", "stall", "--max-time=4"], 3, "turn was stopped at its limit", marks=pytest.mark.full),
    ],
)
def test_anything_but_a_normal_end_is_a_failure_with_its_cause(lab, arguments, status, words):
    lab.script["denied"] = [[Fail(401, "the key was revoked")]]
    lab.script["long"] = [[Text("cut"), Finish("length", output_tokens=16_384)]]
    lab.script["stall"] = [[Pause()]]
    done = run(lab, *arguments)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (status, True, False), done.stderr


@pytest.mark.parametrize(
    ("producer", "sent", "remark"),
    [
        (r"printf ' a\n+b\n'", " a\n+b\n\nreview this", ""),
        (r"printf 'caf\351'", "caf\ufffd\n\nreview this", "not all UTF-8"),
        ("{ until grep -qs waiting said; do sleep 0.1; done; echo slow; }", "slow\n\nreview this", "waiting"),
    ],
    ids=["quick", "latin-1", "slow"],
)
def test_what_is_piped_in_goes_before_the_prompt(lab, producer, sent, remark):
    line = f"{producer} | timeout 60 {shlex.quote(str(ACPTREE))} run 'pi --no-spare' 'review this' 2>said"
    assert subprocess.run(line, shell=True, env=lab.env, cwd=lab.project).returncode == 0
    assert lab.model.requests[-1].prompt == sent
    assert remark in (lab.project / "said").read_text()


def test_a_template_is_expanded_with_what_is_piped_in(lab):
    lab.write(lab.agent_folder / "prompts/review.md", "Find faults in: $@")
    assert run(lab, "pi --no-spare", "/review", text="the-diff\n").returncode == 0
    assert lab.model.requests[-1].prompt == "Find faults in: the-diff"


@pytest.mark.full
@pytest.mark.parametrize(("late", "status"), [(b"", 0), (b"a diff", 1)])
def test_an_inherited_pipe_does_not_hold_the_prompt_and_late_input_is_a_failure(lab, late, status):
    command = [ACPTREE, "run", "pi --no-spare", "hello"]
    pipe = subprocess.PIPE
    lab.script["hello"] = [[Call("bash", {"command": "until [ -e go ]; do sleep 0.05; done"})], "done"]
    with subprocess.Popen(command, env=lab.env, cwd=lab.project, stdin=pipe, stderr=pipe, bufsize=0) as process:
        assert b"the prompt goes without it" in process.stderr.readline()
        process.stdin.write(late)
        (lab.project / "go").touch()
        assert (b"did not see it" in process.stderr.read()) == bool(late)
        assert process.wait() == status


def test_without_a_terminal_permission_is_refused(lab):
    lab.extension(GATE)
    lab.script["work"] = [[Call("bash", {"command": "touch ran"})], "done"]
    done = run(lab, "pi", "work")
    assert done.returncode == 5
    assert "refused" in done.stderr
    assert not (lab.project / "ran").exists()


@pytest.mark.parametrize(("typed", "allowed"), [(b"1\n", True), (b"\n", False)])
def test_on_a_terminal_the_person_is_asked(lab, typed, allowed):
    lab.extension(GATE)
    lab.script["work"] = [[Call("bash", {"command": "touch ran"})], "done"]
    ours, theirs = pty.openpty()
    command = [sys.executable, "-P", "-c", IN_A_MACS_TERMINAL, "run", "pi", "work"]
    with subprocess.Popen(command, env=lab.env, cwd=lab.project, stdin=theirs) as process:
        screen = b""
        while b"Choose a number" not in screen:
            screen += os.read(ours, 1000)
        os.write(ours, typed)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0
    assert b"Run it?" in screen
    assert (lab.project / "ran").exists() == allowed


def test_ctrl_c_cancels_the_turn_and_leaves_nothing(lab):
    lab.script["stall"] = [[Text("working"), Pause()]]
    command = [ACPTREE, "run", "pi", "stall"]
    with subprocess.Popen(command, env=lab.env, cwd=lab.project, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(7) == b"working"
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert_gone(lab.processes(), seconds=0)


def test_acpx_completes_a_turn(lab):
    lab.script["work"] = [[Call("bash", {"command": "echo from the shell"})], "All done."]
    command = [CACHE / "clients/node_modules/.bin/acpx", "--agent", f"{shlex.quote(str(ACPTREE))} pi", "exec", "work"]
    done = subprocess.run(command, env=lab.env, cwd=lab.project, input="", capture_output=True, text=True)
    assert (done.returncode, "from the shell" in done.stdout, "All done." in done.stdout) == (0, True, True), done
