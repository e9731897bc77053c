"""`--notify`: a program of the user's, run when a thread starts to wait, finishes or fails."""

import logging
from contextlib import suppress

import trio

from acptree.protocol.jsonrpc.framing import Json, encode
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch

log = logging.getLogger(__name__)

LONGEST_SECONDS = 30
# An adapter often ends right after its last turn, as that of `run` does. All of it must be gone in five seconds.
LAST_SECONDS = 1.5


def notify(parent: Actor, launch: Launch, news: Json) -> None:
    """Start the program with `news` on its input. Nothing that it does holds the thread up."""

    async def run(actor: Actor) -> None:
        with trio.CancelScope(shield=True, relative_deadline=LONGEST_SECONDS) as patience:
            child = ChildProcess(actor, launch.argv[0], launch)
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await child.stdin.send_all(encode(news) + b"\n")
                await child.stdin.aclose()
            patience.shield = False
        with trio.CancelScope(deadline=patience.deadline):
            try:
                await _finish(child)
            except trio.Cancelled:
                with trio.move_on_after(LAST_SECONDS, shield=True):
                    await _finish(child)
                raise

    if parent.stop_reason is None:
        parent.start(ChildSpec("notification", news["event"], run, TEMPORARY, expected=(OSError,)))


async def _finish(child: ChildProcess) -> None:
    with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        async for _ in child.stdout:
            pass
    if (ended := await child.wait()).code != 0:
        log.warning("The --notify program %s. %s", ended, child.stderr_tail[-500:])
