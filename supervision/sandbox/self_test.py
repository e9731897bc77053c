"""Trying a whole sandbox on scratch files. Some systems grant a namespace, and then refuse what is done with it."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import trio

from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch
from acptree.supervision.sandbox.back_end import BackEnd, Unavailable
from acptree.supervision.sandbox.policy import Policy

SECONDS = 60
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_SCRIPT = """
echo yes > allowed || exit
(echo no > ../outside; echo no > .git/hooks/pre-commit) 2> /dev/null
cat ../key 2> /dev/null
echo "$SOME_TOKEN" done
"""


async def try_out(parent: Actor, back_end: BackEnd, env: dict[str, str]) -> None:
    """Raise Unavailable unless a command runs in `back_end`, and is kept from what its policy forbids."""
    faults: list[str] = []
    passed = trio.Event()

    async def run(actor: Actor) -> None:
        try:
            with trio.fail_after(SECONDS):
                await _try_out(actor, back_end, env)
            passed.set()
        except (Unavailable, OSError, trio.TooSlowError) as error:
            faults.append(str(error) or f"A command did not end in {SECONDS} s.")

    trial = parent.start(ChildSpec("sandbox", "self-test", run, TEMPORARY, lambda error: faults.append(str(error))))
    await trial.stopped.wait()
    if not passed.is_set():
        raise Unavailable(f"{faults[0] if faults else 'Its test was stopped.'} {advice(Path.read_text)}".strip())


async def _try_out(actor: Actor, back_end: BackEnd, env: dict[str, str]) -> None:
    scratch = back_end.folder / "scratch"
    project = scratch / "project"
    (project / ".git/hooks").mkdir(parents=True)
    (scratch / "key").write_text("key\n")
    policy = Policy(
        workspace=(str(project),),
        git_folders=(str(project / ".git"),),
        shown=(str(scratch), str(back_end.tools)),
        hidden=(str(scratch / "key"),),
        secret_variable="SOME_TOKEN=",
    )
    await back_end.start(actor, policy, _hang_up)
    argv = (str(back_end.program), "/bin/sh", "-c", _SCRIPT)
    command = ChildProcess(actor, "self-test", Launch(argv, str(project), {**env, "SOME_TOKEN": "secret"}))
    output = b"".join([data async for data in command.stdout])
    await command.wait()
    if not (output.endswith(b"done\n") and (project / "allowed").exists()):
        raise Unavailable(command.stderr_tail or f"A command in it {command.exit}.")
    leaks = {
        "wrote outside its folder": (scratch / "outside").exists(),
        "wrote a hook of git's": (project / ".git/hooks/pre-commit").exists(),
        "read a hidden file": b"key" in output,
        "got a secret variable": b"secret" in output,
    }
    for what in filter(leaks.get, leaks):
        raise Unavailable(f"A command in it {what}.")


async def _hang_up(stream: trio.SocketStream) -> None:
    pass


def advice(read: Callable[[Path], str], exists: Callable[[str], bool] = os.path.exists) -> str:
    """Return what most likely lets the sandbox work on this machine."""
    with suppress(OSError):
        if read(_APPARMOR).strip() == "1":
            return (
                "AppArmor restricts user namespaces here, as it does on Ubuntu 24.04. Allow them with "
                "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, or give bubblewrap a profile as the "
                "manual's page on the sandbox shows."
            )
    if exists("/.dockerenv") or exists("/run/.containerenv"):
        return (
            "Most containers withhold namespaces. Start this one with `--security-opt seccomp=unconfined "
            "--security-opt apparmor=unconfined --security-opt systempaths=unconfined`, or leave out --sandbox and "
            "let the container be the sandbox."
        )
    if sys.platform == "linux":
        return "It needs Linux 5.19, bubblewrap 0.10, and user namespaces for ordinary users."
    return ""
