"""A file that is held for as long as a child's tree lives."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
import trio

from acptree.supervision.actor import supervising
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.holds import is_held
from acptree.supervision.process.spawn import Launch
from tests.support.lab import alive, eventually

STUBBORN = "trap '' TERM; sleep 600 & echo $!; read _"
KILLED_AT_ONCE = f"""
import os, sys, trio
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch
from acptree.supervision.actor import supervising

async def main():
    async with supervising("test", "test") as root:
        child = ChildProcess(root, "sh", Launch(("sh", "-c", {STUBBORN!r}), "/", dict(os.environ)))
        os.write(1, await child.stdout.receive_some())
        child.hold(sys.argv[1])
        os.kill(os.getpid(), 9)

trio.run(main)
"""


def shell(script):
    return Launch(("sh", "-c", script), "/", {"PATH": os.environ["PATH"]})


def test_a_hold_outlives_its_adapter_until_the_tree_is_gone(tmp_path):
    file = tmp_path / "held"
    job = psutil.Process(int(subprocess.run([sys.executable, "-c", KILLED_AT_ONCE, file], capture_output=True).stdout))
    eventually(lambda: not is_held(file), "the hold to end")
    assert not alive(job)
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("keeper_dies", [False, True])
async def test_holds_last_until_the_sweep_is_over(tmp_path, keeper_dies):
    files = [tmp_path / "one", tmp_path / "two"]
    async with supervising("test", "test") as root:
        child = ChildProcess(root, "sh", shell(STUBBORN))
        for file in files * 500:
            child.hold(file)
        job = psutil.Process(int(await child.stdout.receive_some()))
        if keeper_dies:
            child.spawned.process.send_signal(signal.SIGKILL)
        else:
            child.kill()
        while all(map(is_held, files)):
            await trio.sleep(0.01)
        assert not alive(job)
    child.hold(files[0])
    assert not any(map(is_held, files))


async def test_a_spared_program_does_not_keep_the_hold(tmp_path):
    async with supervising("test", "test") as root:
        child = ChildProcess(
            root, "sh", shell("read _; sleep 600 & echo $!; read _")._replace(keep=frozenset({"sleep"}))
        )
        child.hold(tmp_path / "held")
        await child.stdin.send_all(b"\n")
        spared = psutil.Process(int(await child.stdout.receive_some()))
        eventually(lambda: spared.name() == "sleep", "the spared program to start")
    assert alive(spared)
    held = is_held(tmp_path / "held")
    spared.kill()
    assert not held
