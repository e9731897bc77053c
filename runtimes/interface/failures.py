"""An engine that exits or does not answer, in words for the user."""

import os
import re
from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import Any

import trio

from acptree.protocol.jsonrpc.errors import Failure
from acptree.supervision.process.actor import ChildProcess


async def exit_failure(name: str, title: str, child: ChildProcess, *, started: bool) -> Failure:
    """Return a Failure that tells the user why a child's output ended."""
    with trio.move_on_after(1):
        await child.wait()
    if child.exit is None:
        child.kill()
    status = await child.wait()
    argv = child.spawned.launch.argv
    if started:
        message = f"{title} {status}."
    else:
        program = " ".join([argv[0], *takewhile(os.path.isabs, argv[1:])])
        when = "" if status.cause else " before it was ready"
        message = f"{title} ({program}) {status}{when}."
    kind = f"{name}Exited" if started else f"{name}Spawn"
    message += last_output(child)
    return Failure(kind, message, exitCode=status.code, signal=status.signal, stderr=child.stderr_tail)


def last_output(child: ChildProcess) -> str:
    """Return the end of a child's standard error as words that follow a sentence, or nothing if it wrote none."""
    tail = child.stderr_tail
    if not tail:
        return ""
    # Node states the cause above a stack trace, which alone can fill the part that is shown.
    causes = [line[:500] for line in re.findall(r"(?m)^\w*Error\b.*", tail) if line not in tail[-1500:]]
    return " Its last output:\n" + "\n…\n".join([*causes[-1:], tail[-1500:]])


async def within(seconds: float, what: str, work: Callable[[], Awaitable[Any]]) -> Any:
    """Return the result of a control request, or raise a Failure if it takes too long."""
    with trio.move_on_after(seconds):
        return await work()
    raise Failure("rpcTimeout", f"{what} took longer than the limit of {seconds:g} s.")
