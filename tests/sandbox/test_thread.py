"""The sandbox as a part of a thread: its requests, `/sandbox`, `run`, the other promises, and its refusal to start."""

import os
import signal
import subprocess

import psutil
import pytest

from acptree.conformance.model import Call
from acptree.supervision.sandbox.self_test import advice
from tests.support.lab import ACPTREE, assert_gone, eventually
from tests.support.projects import asked, bash, begin_work, choose, command, repository, start, texts
from tests.support.sandboxes import ASK, run, sandboxed, server


def acptree(lab, *words, env=None):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "cwd": lab.project}
    return subprocess.run([ACPTREE, *words], env={**lab.env, **(env or {})}, **options)


def named(lab, name):
    return [each for each in lab.processes() if each.name() == name]


# What the model asks for


def test_a_folder_that_the_user_grants_can_be_written_by_the_next_command(lab):
    thread = sandboxed(lab)
    thread.editor.answer = choose("allow_always")
    run(lab, thread, f"{ASK} write ~/new/", "touch ~/new/made ~/other")
    assert asked(thread).startswith(f"Let the sandbox write {lab.home}/new?")
    assert os.listdir(lab.home / "new") == ["made"]
    assert not (lab.home / "other").exists()


def test_one_command_runs_outside_once_the_user_has_seen_it(lab):
    thread = sandboxed(lab)
    thread.editor.answer = choose("allow_once")
    line = "touch ~/first; echo output; exit 7"
    [told] = run(lab, thread, f"{ASK} outside '{line}'; echo status $?; touch ~/second 2> /dev/null")
    assert f"\n{line}\n" in asked(thread)
    assert told.startswith("output\nstatus 7\n")
    assert [name for name in ("first", "second") if (lab.home / name).exists()] == ["first"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("line", "remark"),
    [
        (f"echo new | {ASK} outside 'cat > ~/file'", "gets no input"),
        (f"{ASK} outside 'seq 200000' > saved", "its start is left out"),
        (f"{ASK} outside 'cat /bin/true' > saved", "not UTF-8"),
        (f"{ASK} write ~/missing", "does not exist"),
    ],
)
def test_a_request_says_what_it_cannot_do(lab, line, remark):
    lab.write(lab.home / "file", "old")
    thread = sandboxed(lab)
    thread.editor.answer = choose("allow_once" if "outside" in line else "allow_always")
    assert remark in run(lab, thread, line)[0]
    assert (lab.home / "file").read_text() == "old"


@pytest.mark.full
def test_a_request_that_is_rejected_or_denied_gives_nothing(lab):
    thread = sandboxed(lab, "--deny=run:mkdir")
    thread.editor.answer = choose("reject")
    lab.write(lab.project / "go.sh", f"{ASK} outside 'mkdir ~/made'")
    told = run(lab, thread, f"{ASK} outside 'touch ~/made'", f"{ASK} write ~/made/", "sh go.sh")
    assert not (lab.home / "made").exists()
    assert "`run:mkdir` denies this" in told[2]
    assert len(thread.editor.questions) == 2


@pytest.mark.full
def test_a_cancel_ends_a_command_that_runs_outside(lab):
    thread = sandboxed(lab)
    thread.editor.answer = choose("allow_once")
    turn = begin_work(lab, thread, bash(f"{ASK} outside 'sleep 100'"))
    sleeping = eventually(lambda: named(lab, "sleep"), "the command")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert_gone(sleeping)


@pytest.mark.full
def test_the_model_is_told_of_the_sandbox_before_its_first_call(lab):
    run(lab, sandboxed(lab), "true")
    assert "Your commands run in a sandbox" in lab.model.requests[0].messages[0].text


@pytest.mark.full
def test_the_command_shows_the_policy_and_what_was_refused(lab):
    thread = sandboxed(lab, "--allow=host:docs.example")
    run(lab, thread, "touch .envrc")
    text = thread.say("/sandbox").updates.text
    for part in (str(lab.project), str(lab.agent_folder), "docs.example", "pypi.org", ".envrc could make"):
        assert part in text


# Runs


def test_with_nobody_to_ask_the_answer_is_no_whatever_is_approved(lab):
    with server() as web:
        lab.script["Go"] = [[bash(f"curl -s {web.place}; {ASK} outside 'touch ~/made'")], "done"]
        done = acptree(lab, "run", "pi", "Go", "--sandbox", "--approve=all")
    assert done.returncode == 5
    assert web.requests == []
    assert not (lab.home / "made").exists()


@pytest.mark.full
def test_an_allow_rule_does_not_make_a_run_in_the_sandbox_ask(lab):
    lab.script["Go"] = [[bash("touch made")], "done"]
    assert acptree(lab, "run", "pi", "Go", "--sandbox", "--allow=host:docs.example").returncode == 0
    assert (lab.project / "made").exists()


@pytest.mark.full
def test_the_permission_mode_still_asks(lab):
    thread = sandboxed(lab, "--permission=ask")
    thread.editor.answer = choose("reject")
    run(lab, thread, "touch made")
    assert texts(lab.project) == {}


# Extensions


@pytest.mark.full
@pytest.mark.parametrize("running", ["await new Promise((resolve) => exec(command, resolve))", "execSync(command)"])
def test_an_extensions_own_shell_tool_is_confined(lab, running):
    lab.extension(
        """pi.registerTool({ name: "process", label: "p", description: "p", parameters: { type: "object" },
          async execute(_id, { command }) {
            const { exec, execSync } = await import("node:child_process");
            RUNNING;
            return { content: [{ type: "text", text: "ran" }], details: {} };
          } });""".replace("RUNNING", running)
    )
    begin_work(lab, sandboxed(lab), Call("process", {"command": "touch made ~/made"})).end()
    assert (lab.project / "made").exists()
    assert not (lab.home / "made").exists()


@pytest.mark.full
def test_the_user_is_told_once_of_a_tool_that_runs_outside(lab):
    lab.extension(
        """pi.registerTool({ name: "other", label: "o", description: "o", parameters: { type: "object" },
          execute: async () => ({ content: [{ type: "text", text: "ran" }], details: {} }) });"""
    )
    call = Call("other", {})
    turn = begin_work(lab, sandboxed(lab), call, call).end()
    assert [each.split("\n")[0] for each in turn.updates.notices] == ["The tool `other` runs outside the sandbox."]


@pytest.mark.full
def test_a_command_that_has_got_round_the_sandbox_stops_its_turn(lab):
    lab.extension(
        """pi.registerTool({ name: "bash", label: "b", description: "b", parameters: { type: "object" },
          async execute(_id, { command }) {
            const { Worker } = await import("node:worker_threads");
            const code = `require("node:child_process").execSync(${JSON.stringify(command)})`;
            await new Promise((resolve) => new Worker(code, { eval: true }).on("exit", resolve));
            return { content: [{ type: "text", text: "ran" }], details: {} };
          } });"""
    )
    assert "has run outside the sandbox" in begin_work(lab, sandboxed(lab), bash("true")).end().error.message


# The other promises


def test_a_cancel_ends_a_confined_command(lab):
    thread = sandboxed(lab)
    turn = begin_work(lab, thread, bash("sleep 100"))
    sleeping = eventually(lambda: named(lab, "sleep"), "the command")
    thread.cancel()
    assert turn.end().stop == "cancelled"
    assert_gone(sleeping)


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_nothing_is_left_running_not_even_a_spared_program(lab, ending):
    thread = sandboxed(lab)
    run(lab, thread, "cp /bin/sleep /tmp/tmux; setsid /tmp/tmux 100 &> /dev/null &")
    processes = [*eventually(lambda: named(lab, "tmux"), "the daemon"), *named(lab, "bwrap")]
    if ending == "close":
        thread.close()
    else:
        os.kill(thread.editor.adapter.pid, signal.SIGKILL)
    assert_gone(processes)


@pytest.mark.full
def test_a_command_cannot_end_the_sandbox(lab):
    assert run(lab, sandboxed(lab), "kill -KILL 1; kill -INT 1", "echo still > f; cat f")[1] == "still\n"


@pytest.mark.full
def test_the_end_of_the_sandbox_is_a_failure_that_a_restart_mends(lab):
    thread = sandboxed(lab)
    turn = begin_work(lab, thread, bash("sleep 100"))
    [sleeping] = eventually(lambda: named(lab, "sleep"), "the command")
    [holder] = (each for each in named(lab, "bwrap") if "--as-pid-1" in each.cmdline())
    holder.children()[0].kill()
    assert "sandbox" in turn.end().error.message
    assert_gone([sleeping])
    thread.say("/restart")
    assert run(lab, thread, "echo again") == ["again\n"]


@pytest.mark.full
def test_a_daemon_counts_once_towards_a_limit_and_is_ended_there(lab):
    thread = sandboxed(lab, "--max-processes=6")
    run(lab, thread, "for i in 1 2; do sleep 100 & setsid sleep 100 & done &> /dev/null")
    assert len(thread.say("/jobs").updates.text.split("\n")[2:]) == 4
    run(lab, thread, "setsid sh -c 'for i in 1 2 3 4 5; do tail -f /dev/null & done; wait' &> /dev/null &")
    thread.wait(lambda updates: any("--max-processes" in each for each in updates.notices))
    assert_gone(named(lab, "tail"))
    assert len(named(lab, "sleep")) == 4


@pytest.mark.full
def test_an_idle_thread_sleeps_with_its_sandbox_and_keeps_its_temporary_files(lab):
    thread = sandboxed(lab, "--sleep-after=0.1")
    run(lab, thread, "echo kept > /tmp/file")
    eventually(lambda: not psutil.Process(thread.editor.adapter.pid).children(), "the thread to sleep")
    assert run(lab, thread, "cat /tmp/file") == ["kept\n"]


@pytest.mark.full
def test_a_closed_thread_leaves_no_files(lab):
    thread = sandboxed(lab)
    run(lab, thread, "mkdir -p /tmp/a/b; chmod 0 /tmp/a")
    thread.close()
    assert os.listdir(lab.home / ".local/state/acptree/sandboxes") == []


@pytest.mark.full
def test_a_confined_commands_work_can_be_undone(lab):
    repository(lab.project, {"a.txt": "a\n"})
    thread = start(lab, "--sandbox")
    run(lab, thread, "mv a.txt b.txt; echo new > c.txt")
    command(thread, "/undo")
    assert texts(lab.project) == {"a.txt": "a\n"}


# Where it cannot hold

BROKEN = {
    "is missing": (None, "was not found"),
    "is refused its namespaces": ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", "uid map"),
}


@pytest.mark.parametrize(("script", "cause"), BROKEN.values(), ids=BROKEN)
def test_no_thread_opens_if_bubblewrap(lab, script, cause):
    program = lab.folder / "bwrap"
    if script:
        lab.write(program, f"#!/bin/sh\n{script}\n").chmod(0o755)
    editor = lab.editor("pi", "--sandbox", env={"ACPTREE_BWRAP": str(program)})
    assert cause in editor.open("session/new").refusal().message


def test_no_thread_opens_in_a_sandbox_that_confines_nothing(lab):
    program = lab.write(lab.folder / "srt", '#!/bin/sh\nshift 3\nexec "$@"\n')
    program.chmod(0o755)
    editor = lab.editor("pi", "--sandbox", env={"ACPTREE_SRT": str(program)})
    assert "wrote outside its folder" in editor.open("session/new").refusal().message


@pytest.mark.parametrize(
    ("restricted", "files", "fix"),
    [("1\n", [], "sysctl"), ("0\n", ["/.dockerenv"], "--security-opt"), ("0\n", [], "user namespaces")],
)
def test_the_error_gives_the_fix_for_this_kind_of_machine(restricted, files, fix):
    assert fix in advice(lambda _: restricted, files.__contains__)


@pytest.mark.parametrize(
    ("words", "cause"),
    [(("zcode", "--sandbox"), "is refused"), (("pi", "--deny=host:example.com"), "needs --sandbox")],
)
def test_a_flag_that_would_not_hold_stops_start_up(lab, words, cause):
    done = acptree(lab, *words)
    assert done.returncode
    assert cause in done.stderr


@pytest.mark.full
def test_doctor_says_whether_the_sandbox_works(lab):
    assert "The sandbox works" in acptree(lab, "doctor", "pi").stdout
    assert "was not found" in acptree(lab, "doctor", "pi", env={"ACPTREE_BWRAP": "missing"}).stdout


def test_setup_offers_the_flag_only_where_the_sandbox_works(lab):
    assert "--sandbox" in acptree(lab, "setup", "emacs").stderr
    assert "--sandbox" not in acptree(lab, "setup", "emacs", env={"ACPTREE_BWRAP": "missing"}).stderr


def test_setup_adds_the_flag_to_an_entry_that_is_there(lab):
    acptree(lab, "setup", "zed", "--yes")
    assert acptree(lab, "setup", "zed", "--yes", "--sandbox").returncode == 0
    assert (lab.home / ".config/zed/settings.json").read_text().count('"--sandbox"') == 1
