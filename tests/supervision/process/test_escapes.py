"""Jobs that are hard to catch, and owners that are lost, through the commands that an editor starts."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from acptree.conformance.model import Call, Pause
from acptree.state.files import state_folder
from acptree.supervision.process import spawn
from acptree.supervision.process.holds import is_held
from acptree.supervision.process.system import BLINDFOLD
from tests.support.editor import Editor, Stdio
from tests.support.lab import ACPTREE, alive, assert_gone, eventually

ROOT = Path(__file__).parents[3]
QUIET = ">/dev/null 2>&1"
SIGHTS = pytest.mark.parametrize("sight", [{}, {BLINDFOLD: "1"}], ids=["sighted", "blindfolded"])


def agent(lab, script, command=(ACPTREE,), env=None):
    """`acptree agent` around a shell script, which goes on to read its input. Returns once the adapter relays."""
    script += '\necho \'{"jsonrpc":"2.0","method":"_up"}\'; while read _; do :; done'
    wire = Stdio([*command, "agent", "--", "sh", "-c", script], lab.env | (env or {}), lab.project, lab.log)
    lab.servers.append(wire)
    assert b"_up" in wire.read()
    return wire.process


def job(name, prefix=""):
    return f"{prefix} sh -c 'echo $$ > {name}.pid; exec sleep 600' {QUIET} &\n"


def records(lab):
    return sorted(lab.home.glob(".local/state/acptree/trees/*.tree"))


def is_recorded(lab, process):
    with suppress(FileNotFoundError):
        return any(f" {process.pid}@" in record.read_text() for record in records(lab))


def kill_owners(adapter):
    """The adapter and its keepers, with no time for either to act."""
    owners = [psutil.Process(adapter.pid), *psutil.Process(adapter.pid).children()]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for owner in owners:
            owner.send_signal(number)
    assert_gone(owners)


def next_acptree(lab, *arguments):
    command = [ACPTREE, *(arguments or ("pi", "--no-spare"))]
    subprocess.run(command, env=lab.env, cwd=lab.project, input=b"", stdout=subprocess.DEVNULL, check=True)


FORKERS = {
    "pausing": ('sleep 0.02; "$0" &', True),
    "at full speed": ('"$0" &', True),
    "deaf to SIGTERM": ("trap '' TERM; \"$0\" &", True),
    "in a new session each time": ('sleep 0.005; env -i setsid "$0" &', False),
}


@SIGHTS
@pytest.mark.parametrize("forker", FORKERS)
def test_a_script_that_hands_over_to_a_new_process_again_and_again_is_ended(lab, sight, forker):
    body, keeps_its_session = FORKERS[forker]
    if sight and not keeps_its_session:
        pytest.skip("this is what escapes without a subreaper")
    # It ends by itself once its file has gone. Each generation inherits the lock.
    script = lab.write(lab.project / "forker", f"#!/bin/sh\n{body}\n")
    script.chmod(0o755)
    try:
        adapter = agent(lab, f"(flock 9; ./forker {QUIET}) 9>lock", env=sight)
        assert is_held(lab.project / "lock")
        adapter.kill()
        eventually(lambda: not is_held(lab.project / "lock"), "the last generation to end", 5)
    finally:
        script.unlink()


def run_in_pi(lab, thread, command):
    lab.script[command] = [[Call("bash", {"command": command})], "done"]
    return thread.say(command)


@pytest.mark.parametrize("ending", ["adapter", "keeper", "both", "engine"])
def test_blindfolded_the_jobs_of_pis_briefest_commands_are_found(lab, ending):
    lab.env[BLINDFOLD] = "1"
    editor = lab.editor("pi")
    thread = editor.new()
    run_in_pi(lab, thread, job("early", "env -i nohup"))
    lab.script["wait"] = [[Call("bash", {"command": "echo $$ > running.pid; sleep 600"})], [Pause()]]
    thread.start("wait")
    doomed = [lab.process_in("early.pid"), lab.process_in("running.pid"), lab.engines(editor)[0]]
    if ending == "both":
        kill_owners(editor.adapter)
        next_acptree(lab)
    else:
        {"adapter": editor.adapter, "keeper": lab.keepers(editor)[0], "engine": doomed[-1]}[ending].kill()
    assert_gone(doomed)


def test_blindfolded_a_job_that_pi_starts_after_the_adapters_death_is_found(lab):
    lab.extension(f"""
const {{ spawn }} = process.getBuiltinModule("node:child_process");
pi.on("session_shutdown", () => new Promise((done) => {{
  const script = "env -i sleep 600 & echo $! > late.pid";
  spawn("sh", ["-c", script], {{ detached: true, stdio: "ignore", cwd: {json.dumps(str(lab.project))} }})
    .on("exit", () => setInterval(() => process.getBuiltinModule("node:fs").existsSync("seen") && done(), 20));
}}));""")
    editor = lab.editor("pi", "--no-spare", env={BLINDFOLD: "1"})
    editor.new()
    editor.adapter.kill()
    late = lab.process_in("late.pid")
    (lab.project / "seen").touch()
    assert_gone([late])


def test_a_projects_own_program_is_not_spared_for_its_name(lab):
    """With default settings, so that pi was started in another folder."""
    shutil.copy(shutil.which("sleep"), lab.project / "code")
    thread = lab.editor("pi").new()
    run_in_pi(lab, thread, f'"$PWD/code" 600 {QUIET} & echo $! > code.pid')
    program = lab.process_in("code.pid")
    eventually(lambda: program.name() == "code", "the program to start")
    thread.close()
    assert_gone([program])


def test_a_command_inherits_no_descriptor_and_runs_though_the_notes_have_gone(lab):
    thread = lab.editor("pi", "--no-spare").new()
    shutil.rmtree(records(lab)[0].parent)
    files = run_in_pi(lab, thread, "readlink /proc/$$/fd/*; true").updates.tools[0]["output"].split()
    assert len([file for file in files if not file.startswith("/dev/")]) == len(["its output", "its errors"])


@SIGHTS
def test_the_next_acptree_sweeps_what_a_dead_one_left_and_nothing_else(lab, sight):
    lab.env |= sight
    shutil.copy(shutil.which("sleep"), lab.home / "ssh-agent")
    spare = f'"$HOME/ssh-agent" 600 {QUIET} & echo $! > spared.pid\n'
    dead = agent(lab, job("plain") + job("bare", "trap '' TERM; env -i setsid") + spare)
    agent(lab, job("living"))
    plain, bare, spared, living = (lab.process_in(f"{name}.pid") for name in ("plain", "bare", "spared", "living"))
    eventually(lambda: is_recorded(lab, bare), "the record")
    assert {path.stat().st_mode & 0o77 for path in (*records(lab), records(lab)[0].parent)} == {0}
    kill_owners(dead)
    assert all(map(alive, (plain, bare)))

    lab.editor("pi", "--no-spare")
    assert_gone([plain, bare])
    eventually(lambda: len(records(lab)) == 1, "the dead one's record to go")
    assert all(map(alive, (spared, living)))
    spared.kill()


def test_a_job_with_no_environment_and_no_session_is_swept_though_its_keeper_never_saw_it(lab):
    os.mkfifo(lab.project / "go")
    dead = agent(lab, f"(read _ < go; {job('unseen', 'env -i setsid')}) {QUIET} &")
    kill_owners(dead)
    (lab.project / "go").write_text("\n")
    unseen = lab.process_in("unseen.pid")
    next_acptree(lab, "ps")
    assert not alive(unseen)


def test_what_the_user_started_from_a_spared_terminal_is_not_swept_for_its_marker(lab):
    os.mkfifo(lab.project / "go")
    users = job("users", "setsid")
    lab.write(lab.home / "tmux", f"#!/bin/sh\necho $$ > tmux.pid; read _ < go\n{users}").chmod(0o755)
    dead = agent(lab, job("ours") + f'setsid "$HOME/tmux" {QUIET} &\nuntil [ -s tmux.pid ]; do sleep 0.01; done')
    ours = lab.process_in("ours.pid")
    terminal = lab.process_in("tmux.pid")
    eventually(lambda: "\nshared\n" not in records(lab)[0].read_text(), "the record")
    kill_owners(dead)
    (lab.project / "go").write_text("\n")
    orphan = lab.process_in("users.pid")
    assert_gone([terminal])
    next_acptree(lab, "ps")
    assert not alive(ours)
    assert alive(orphan)
    orphan.kill()


@pytest.mark.parametrize("doubt", ["none", "reused id", "reused session", "other boot", "other version", "cut short"])
def test_a_record_condemns_only_what_it_proves(lab, doubt):
    dead = agent(lab, "")
    kill_owners(dead)
    [record] = records(lab)
    # A stranger in a session whose leader, in one case, has gone.
    script = job("stranger") + ("" if doubt == "reused session" else "wait")
    with subprocess.Popen(["sh", "-c", script], cwd=lab.project, start_new_session=True) as leader:
        stranger = lab.process_in("stranger.pid")
        if doubt == "reused session":
            leader.wait()
        now = round(float(Path("/proc/uptime").read_text().split()[0]) * 1000)
        seen = now - 60_000 if doubt.startswith("reused") else now
        text = record.read_text().replace("\nknown", f"\nknown {leader.pid}@{seen}")
        edits = {"other boot": ("system ", "system 0"), "other version": ("version 1", "version 2")}
        edits["cut short"] = ("owners", "")
        record.write_text(text.replace(*edits.get(doubt, ("", ""))))
        next_acptree(lab, "ps")
        spared = alive(stranger)
        with suppress(psutil.NoSuchProcess):
            stranger.kill()
    assert spared == (doubt != "none")


def test_a_note_from_a_container_condemns_nobody(lab):
    with subprocess.Popen(["sleep", "600"]) as stranger:
        adapter = agent(lab, "")
        now = round(float(Path("/proc/uptime").read_text().split()[0]) * 1000)
        records(lab)[0].with_suffix(".notes").write_text(f"pid:[1] {stranger.pid} {now}\nnonsense\n")
        kill_owners(adapter)
        next_acptree(lab, "ps")
        status = stranger.poll()
        stranger.kill()
    assert status is None
    assert records(lab) == []


def test_a_frozen_keeper_of_a_dead_adapter_is_woken(lab):
    adapter = agent(lab, job("job"))
    left = lab.process_in("job.pid")
    psutil.Process(adapter.pid).children()[0].suspend()
    adapter.kill()
    adapter.wait()
    next_acptree(lab, "ps")
    assert_gone([left])


def test_blindfolded_the_jobs_of_an_acptree_inside_the_tree_are_found(lab):
    """The inner keeper alone has seen this job, and is frozen."""
    lab.env[BLINDFOLD] = "1"
    inner = lab.write(lab.project / "inner", f"(env -i sleep 600 {QUIET} & echo $! > job.pid)\nread _")
    adapter = agent(lab, f"sleep 600 | {shlex.quote(str(ACPTREE))} agent -- sh '{inner}' &")
    left = lab.process_in("job.pid")
    psutil.Process(os.getsid(left.pid)).suspend()
    adapter.kill()
    assert_gone([left])


INNER = """
import os, sys
from acptree.supervision.process.spawn import Launch, Spawned, adopt_orphans
adopt_orphans()
script = "./postgres 600 & echo $! > postgres.pid; read _"
child = Spawned(Launch(("sh", "-c", script), os.getcwd(), dict(os.environ), frozenset({os.getcwd()})))
sys.stdin.read()
"""


def test_a_database_that_an_acptree_inside_the_tree_keeps_is_spared(lab):
    """As when a delegate is `acptree atomic`."""
    shutil.copy(shutil.which("sleep"), lab.project / "postgres")
    inner = shlex.join([sys.executable, "-P", "-c", INNER])
    adapter = agent(lab, f"sleep 600 | {inner} &\nuntil [ -s postgres.pid ]; do sleep 0.01; done")
    database = lab.process_in("postgres.pid")
    eventually(lambda: database.name() == "postgres", "the database to start")
    others = set(lab.processes()) - {database}
    adapter.kill()
    assert_gone(others)
    assert alive(database)
    database.kill()


def test_the_records_are_in_the_state_folder(monkeypatch, tmp_path):
    for name, value in {"HOME": tmp_path, "XDG_STATE_HOME": tmp_path / "x", "ACPTREE_STATE_DIR": "~/chosen"}.items():
        monkeypatch.setenv(name, str(value))
        assert spawn.records_folder() == str(state_folder() / "trees")


@pytest.mark.parametrize("victim", ["adapter", "keeper"])
def test_a_tree_is_swept_after_acptree_has_been_uninstalled(lab, victim):
    installed = lab.folder / "installed"
    shutil.copytree(ROOT / ".typing/acptree", installed / "acptree", ignore=shutil.ignore_patterns("conformance"))
    (installed / "libraries").symlink_to(Path(psutil.__file__).parents[1])
    (installed / "python").symlink_to(os.path.realpath(sys.executable))
    command = (installed / "python", "-S", "-P", "-m", "acptree.cli")
    adapter = agent(lab, job("job", "env -i setsid"), command, {"PYTHONPATH": f"{installed}:{installed}/libraries"})
    left = lab.process_in("job.pid")
    eventually(lambda: list(lab.home.glob(".local/state/acptree/running/*.json")), "the adapter to finish starting")
    shutil.rmtree(installed)
    (adapter if victim == "adapter" else psutil.Process(adapter.pid).children()[0]).kill()
    assert_gone([left])


@pytest.mark.parametrize(
    "launcher",
    [["sh", "-c", '"$@"; true', "-"], ["sh", "-c", 'sh -c \'"$@"; true\' - "$@"; true', "-"]],
    ids=["one shell", "two shells"],
)
def test_killing_only_the_launcher_ends_everything(lab, launcher):
    outermost = agent(lab, job("job", "setsid"), (*launcher, ACPTREE))
    lab.process_in("job.pid")
    everything = lab.processes()
    outermost.kill()
    assert_gone(everything)


def test_killing_the_launcher_during_start_up_ends_everything(lab):
    launcher = ["sh", "-c", 'LAUNCHER=$$ "$@"; true', "-"]
    command = [*launcher, ACPTREE, "agent", "--", "sh", "-c", "kill -9 $LAUNCHER; read _"]
    wire = Stdio(command, lab.env, lab.project, lab.log)
    lab.servers.append(wire)
    wire.process.wait()
    assert_gone(lab.processes())


LAUNCHER = """
import os, subprocess, sys, threading, time
thread = threading.Thread(target=lambda: (subprocess.Popen(sys.argv[1:]), open("go").read()))
thread.start()
thread.join()
os.execvp("sleep", ["sleep", "600"])
"""


def test_a_launcher_may_end_a_thread_and_exec_but_not_die(lab):
    os.mkfifo(lab.project / "go")
    wire = Stdio([sys.executable, "-c", LAUNCHER, ACPTREE, "pi", "--no-spare"], lab.env, lab.project, lab.log)
    editor = Editor(wire, lab.project)
    lab.editors.append(editor)
    editor.initialize()
    (lab.project / "go").write_text("")
    eventually(lambda: psutil.Process(wire.process.pid).name() == "sleep", "the exec")
    assert editor.new().say("hello").text == "ok"
    everything = lab.processes()
    wire.process.kill()
    assert_gone(everything)


def test_a_server_under_nohup_outlives_its_shell_and_a_hang_up(lab):
    script = 'nohup "$0" serve pi --listen=127.0.0.1:0 --drain=0 & echo $! > server.pid; wait'
    shell = Stdio(["sh", "-c", script, ACPTREE], lab.env, lab.project, lab.log)
    lab.servers.append(shell)
    url = shell.read().decode().strip()
    server = lab.process_in("server.pid")
    os.killpg(shell.process.pid, signal.SIGHUP)
    shell.process.wait()
    try:
        assert lab.editor("connect", url, "--retry=0").threads() == []
    finally:
        server.terminate()
