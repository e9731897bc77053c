"""The tree of this adapter, as a file that `acptree ps` reads. It is rewritten shortly after the tree changes."""

import logging
import os
from contextlib import ExitStack

import trio

from acptree.protocol.jsonrpc.framing import Json, encode
from acptree.state.files import write_private
from acptree.state.running import own_file
from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop, tidy_up
from acptree.supervision.policy import Restart

log = logging.getLogger(__name__)

SETTLE_SECONDS = 0.3
_UNSHOWN = ("status", "sweeper", "terminals", "entries")


def describe(actor: Actor, parent: Actor | None = None) -> Json:
    return {
        "kind": actor.kind,
        "name": actor.name,
        "pid": actor.pid,
        "started": actor.started,
        "policy": _policy(actor, parent),
        "failure": None if actor.kind == "engine" else actor.failure,
        **actor.facts(),
        "children": [describe(child, actor) for child in actor.children if _shown(child)],
    }


def _policy(actor: Actor, parent: Actor | None) -> str:
    # A process is started again by being part of an actor that is.
    restart = (parent if parent and actor.kind == "process" else actor).policy.restart
    return "restarted by the next message" if restart is Restart.ON_NEXT_MESSAGE else "never restarted"


def _shown(actor: Actor) -> bool:
    # An engine that is down is told of by its thread.
    return actor.kind not in _UNSHOWN and (actor.kind != "engine" or actor.alive or bool(actor.children))


async def publish(root: Actor) -> None:
    """Keep the file up to date until cancelled. An adapter that cannot write it runs all the same."""
    await trio.sleep(SETTLE_SECONDS)
    held = ExitStack()
    try:
        file = await off_loop(lambda: held.enter_context(own_file()))
        while True:
            changed = root.watch()
            await off_loop(write_private, file, encode({"version": 1, **describe(root), "pid": os.getpid()}))
            await changed.wait()
            await trio.sleep(SETTLE_SECONDS)
    except OSError as error:
        log.info("`acptree ps` will not show this adapter: %s", error)
    finally:
        await tidy_up(held.close)
