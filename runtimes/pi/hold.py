"""The adapter's end of `hold.mjs`: getting a Node that has pi's code loaded, and starting pi in it."""

import logging
from contextlib import suppress

import trio

from acptree.protocol.jsonrpc.framing import encode
from acptree.runtimes.interface.session import Session
from acptree.runtimes.pi.launch import held_launch
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess

log = logging.getLogger(__name__)

# One that was started ahead of time answers at once, unless it is still loading.
ANSWER_SECONDS = 1.0
LOADING_SECONDS = 5.0


async def start(session: Session, config: PiConfig, cwd: str, *which_thread: str) -> ChildProcess:
    """Start pi's process. Where Node does not get as far as starting pi, reading that process tells why."""
    # Finding pi may mean asking Node for its version.
    launch, held = await off_loop(lambda: (config.launch(cwd, *which_thread), held_launch(config)), abandon=True)
    if held is None:
        return session.spawn(launch)
    child = session.adopt(held)
    if child and not await _answers(child):
        log.debug("The process that was started ahead of time does not answer")
        child.kill()
        child.actor.cancel("it did not answer")
        child = None
    if child is None:
        child = session.spawn(held)
        # Waiting for it means that pi is never started for an editor that has left meanwhile.
        with trio.move_on_after(config.rpc_timeout):
            await _ask(child)
    added = {name: value for name, value in launch.env.items() if held.env.get(name) != value}
    unset = list(held.env.keys() - launch.env.keys())
    with suppress(trio.BrokenResourceError):
        await _order(child, encode({"cwd": launch.cwd, "env": added, "unset": unset, "arguments": launch.argv[2:]}))
    return child


async def _order(child: ChildProcess, order: bytes) -> None:
    await child.stdin.send_all(b"%10d%b" % (len(order), order))


async def _ask(child: ChildProcess) -> bool:
    with suppress(trio.BrokenResourceError):
        await _order(child, b"")
        return bool(await child.stdout.receive_some())
    return False


async def _answers(child: ChildProcess) -> bool:
    async def give_up_if_frozen() -> None:
        await trio.sleep(ANSWER_SECONDS)
        import psutil

        with suppress(psutil.Error):
            if child.actor.pid and psutil.Process(child.actor.pid).status() != psutil.STATUS_STOPPED:
                await trio.sleep(LOADING_SECONDS)
        asking.cancel_scope.cancel()

    answered = False
    async with trio.open_nursery() as asking:
        asking.start_soon(give_up_if_frozen)
        answered = await _ask(child) and child.exit is None
        asking.cancel_scope.cancel()
    return answered
