"""One child and its tree, with plain programs."""

import os
import shutil
import signal

import psutil
import trio
import trio.lowlevel

from acptree.supervision.actor import supervising
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch
from acptree.supervision.process.system import BLINDFOLD
from tests.support.lab import alive


def shell(script, cwd="/", **env):
    return Launch(("sh", "-c", script), str(cwd), {"PATH": os.environ["PATH"], **env})


async def first_pid(child):
    return psutil.Process(int(await child.stdout.receive_some()))


async def output(child):
    return b"".join([data async for data in child.stdout]).decode()


async def test_arguments_folder_and_environment_arrive_whole_and_stay_off_the_keepers_command_line(tmp_path):
    argv = ("sh", "-c", 'read _; printf "%s|" "$@" "$PWD" "$SECRET"; echo oops >&2; exit 3', "sh", "a b", "$&%é")
    async with supervising("test", "test") as root:
        child = ChildProcess(root, "sh", Launch(argv, str(tmp_path), {"PATH": os.environ["PATH"], "SECRET": "s3cret"}))
        assert "s3cret" not in str(psutil.Process(child.spawned.process.pid).cmdline())
        await child.stdin.send_all(b"\n")
        assert await output(child) == f"a b|$&%é|{tmp_path}|s3cret|"
        assert (await child.wait()).code == 3
        assert child.stderr_tail == "oops"


async def test_a_program_that_cannot_run_is_reported_as_its_exit():
    async with supervising("test", "test") as root:
        missing = await ChildProcess(root, "x", Launch(("/no/such/program",), "/", {})).wait()
        homeless = await ChildProcess(root, "x", shell("true", cwd="/no/such/folder")).wait()
    assert "/no/such/program" in str(missing)
    assert "/no/such/folder" in str(homeless)


async def test_output_ends_with_the_child_though_a_grandchild_holds_the_pipe():
    async with supervising("test", "test") as root:
        child = ChildProcess(root, "sh", shell("trap '' TERM; sleep 600 & echo $!; read _"))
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
    async with supervising("test", "test") as root:
        children = [ChildProcess(root, "sh", shell(script)) for script in scripts.values()]
        processes = [await first_pid(child) for child in children]
    assert [child.exit.signal or str(child.exit.code) for child in children] == list(scripts)
    assert not any(map(alive, processes))


async def test_a_frozen_keeper_is_replaced():
    async with supervising("test", "test") as root:
        child = ChildProcess(root, "sh", shell("setsid sleep 600 & echo $!; wait"))
        job = await first_pid(child)
        child.spawned.process.send_signal(signal.SIGSTOP)
    assert not alive(job)
    assert "keeper" in str(child.exit)


async def test_descriptors_are_all_closed_again():
    async def once():
        async with supervising("test", "test") as root:
            await ChildProcess(root, "sh", shell("true")).wait()
            ChildProcess(root, "sh", shell("cat"))

    await once()
    before = psutil.Process().num_fds()
    await once()
    await trio.lowlevel.checkpoint()
    assert psutil.Process().num_fds() == before


async def test_without_a_subreaper_a_hard_stop_lists_the_tree_first(monkeypatch):
    monkeypatch.setenv(BLINDFOLD, "1")
    async with supervising("test", "test") as root:
        child = ChildProcess(
            root, "sh", shell("sleep 0.01; setsid sh -c 'trap \"\" TERM; echo $$; exec sleep 600' & wait")
        )
        command = await first_pid(child)
        child.kill()
    assert not alive(command)


async def test_a_process_with_an_odd_name_is_swept_like_any_other(tmp_path):
    program = tmp_path / os.fsdecode(b") Z 1 1\n\xff(")
    program.symlink_to(shutil.which("sh"))
    async with supervising("test", "test") as root:
        child = ChildProcess(
            root, "sh", shell("setsid \"$ODD\" -c 'echo $$; sleep 600; true' & read _", ODD=str(program))
        )
        odd = await first_pid(child)
    assert not alive(odd)


async def test_the_child_itself_is_stopped_though_its_name_is_spared():
    async with supervising("test", "test") as root:
        child = ChildProcess(root, "sh", shell("echo $$; exec sleep 600")._replace(keep=frozenset({"sleep"})))
        process = await first_pid(child)
    assert not alive(process)
    assert child.exit.signal == "SIGTERM"
