"""One child and its tree, with plain programs."""

import os
import signal
import subprocess
import sys
import time

import psutil
import trio

from acptree.supervision import sweep
from acptree.supervision.child import Child
from acptree.supervision.spared import SPARED, is_spared
from acptree.supervision.spawn import Launch
from acptree.supervision.supervisor import Actor
from tests.harness.lab import alive, assert_gone


def shell(script, cwd="/", **env):
    return Launch(("sh", "-c", script), str(cwd), {"PATH": os.environ["PATH"], **env})


async def first_pid(child):
    return psutil.Process(int(await child.stdout.receive_some()))


async def output(child):
    return b"".join([data async for data in child.stdout]).decode()


async def test_arguments_folder_and_environment_arrive_whole_and_stay_off_the_keepers_command_line(tmp_path):
    argv = ("sh", "-c", 'read _; printf "%s|" "$@" "$PWD" "$SECRET"; echo oops >&2; exit 3', "sh", "a b", "$&%é")
    async with Actor("test", "test").running() as root:
        child = Child(root, "sh", Launch(argv, str(tmp_path), {"PATH": os.environ["PATH"], "SECRET": "s3cret"}))
        assert "s3cret" not in str(psutil.Process(child.spawned.process.pid).cmdline())
        await child.stdin.send_all(b"\n")
        assert await output(child) == f"a b|$&%é|{tmp_path}|s3cret|"
        assert ((await child.wait()).code, child.stderr_tail) == (3, "oops")


async def test_a_program_that_cannot_run_is_reported_as_its_exit():
    async with Actor("test", "test").running() as root:
        missing = await Child(root, "x", Launch(("/no/such/program",), "/", {})).wait()
        homeless = await Child(root, "x", shell("true", cwd="/no/such/folder")).wait()
    assert ("/no/such/program" in str(missing), "/no/such/folder" in str(homeless)) == (True, True)


async def test_output_ends_with_the_child_though_a_grandchild_holds_the_pipe():
    async with Actor("test", "test").running() as root:
        child = Child(root, "sh", shell("trap '' TERM; sleep 600 & echo $!; read _"))
        holder = await first_pid(child)
        await child.stdin.aclose()
        assert await output(child) == ""
    assert not alive(holder)


async def test_a_stop_closes_stdin_then_terminates_then_kills():
    scripts = {
        "0": "echo $$; cat",
        "SIGTERM": "echo $$; exec sleep 600",
        "SIGKILL": "trap '' TERM; echo $$; exec sleep 600",
    }
    async with Actor("test", "test").running() as root:
        children = [Child(root, "sh", shell(script)) for script in scripts.values()]
        processes = [await first_pid(child) for child in children]
    assert [child.exit.signal or str(child.exit.code) for child in children] == list(scripts)
    assert not any(map(alive, processes))


async def test_a_frozen_keeper_is_replaced():
    async with Actor("test", "test").running() as root:
        child = Child(root, "sh", shell("setsid sleep 600 & echo $!; wait"))
        job = await first_pid(child)
        child.spawned.process.send_signal(signal.SIGSTOP)
    assert not alive(job)
    assert "keeper" in str(child.exit)


async def test_descriptors_are_all_closed_again():
    async def once():
        async with Actor("test", "test").running() as root:
            await Child(root, "sh", shell("true")).wait()
            Child(root, "sh", shell("cat"))

    await once()
    before = psutil.Process().num_fds()
    await once()
    await trio.sleep(0)
    assert psutil.Process().num_fds() == before


def test_without_a_subreaper_the_marker_finds_the_tree_and_nothing_else():
    """This is all that macOS has."""
    marker = f"TEST_TREE_{os.urandom(8).hex()}"
    script = "setsid sh -c 'env -i sleep 600 & echo $$ $!; wait' &"
    with subprocess.Popen(["sleep", "600"]) as bystander:
        with subprocess.Popen(["sh", "-c", script], env={**os.environ, marker: "1"}, stdout=subprocess.PIPE) as parent:
            tree = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        try:
            assert set(sweep.members(marker, SPARED, lambda pid: False)) == set(tree)
            sweep.sweep(marker, SPARED, children=lambda pid: False, kill_at=float("inf"))
            assert_gone(tree)
            assert bystander.poll() is None
        finally:
            for process in (bystander, *filter(alive, tree)):
                process.kill()


def test_without_a_subreaper_an_unmarked_job_is_still_killed_after_its_parent_has_gone():
    marker = f"TEST_TREE_{os.urandom(8).hex()}"
    script = "env -i sh -c 'trap \"\" TERM; echo $$; exec sleep 600' & wait"
    with subprocess.Popen(["sh", "-c", script], env={**os.environ, marker: "1"}, stdout=subprocess.PIPE) as parent:
        job = psutil.Process(int(parent.stdout.readline()))
        try:
            sweep.sweep(marker, SPARED, children=lambda pid: False, kill_at=time.monotonic() + 0.5)
            assert_gone([job])
        finally:
            for process in (parent, *filter(alive, [job])):
                process.kill()


def test_a_sweep_is_not_upset_by_an_editor_that_exits_under_it(monkeypatch):
    def ppid(process, real=psutil.Process.ppid):
        if process.pid == os.getppid():
            raise psutil.NoSuchProcess(process.pid)
        return real(process)

    marker = f"TEST_TREE_{os.urandom(8).hex()}"
    monkeypatch.setattr(psutil.Process, "ppid", ppid)
    with subprocess.Popen(["cat"], env={**os.environ, marker: "1"}, stdin=subprocess.PIPE) as job:
        assert [process.pid for process in sweep.members(marker, SPARED, lambda pid: False)] == [job.pid]


async def test_the_child_itself_is_stopped_though_its_name_is_spared():
    async with Actor("test", "test").running() as root:
        child = Child(root, "sh", shell("echo $$; exec sleep 600")._replace(keep=frozenset({"sleep"})))
        process = await first_pid(child)
    assert (alive(process), child.exit.signal) == (False, "SIGTERM")


def test_only_programs_that_hold_the_users_work_are_spared():
    assert is_spared("tmux: server", ["tmux"], SPARED)
    assert is_spared("Google Chrome", ["chrome", "https://example.com/headless"], SPARED)
    assert not is_spared("chrome", ["chrome --type=x --headless=new"], SPARED)
    assert not is_spared("firefox", ["firefox", "-marionette"], SPARED)
    assert not is_spared(os.path.basename(sys.executable), ["python", "tmux"], SPARED)
    assert not is_spared("tmux", ["tmux"], frozenset())
