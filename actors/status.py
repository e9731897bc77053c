"""The tree of each running adapter, as a file that `acptree ps` reads.

It is rewritten shortly after the tree changes. A lock beside it, which the system drops when its adapter dies, tells a
live file from a stale one.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import trio

from acptree.protocol.jsonrpc.framing import Json, encode
from acptree.runtimes.discovery.npm import read_object
from acptree.runtimes.storage.files import make_private_folder, matching, state_folder, write_private
from acptree.supervision.actor import Actor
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


def _lock(file: Path) -> AbstractContextManager[object]:
    import filelock  # Not before `initialize` has been answered.

    return filelock.FileLock(file.with_suffix(".lock"), mode=0o600, blocking=False)


def _remove(file: Path) -> None:
    for path in (file, file.with_suffix(".lock")):
        with suppress(OSError):
            path.unlink()


def _live_files() -> Iterator[Path]:
    for file in matching(state_folder() / "running", "*.json"):
        try:
            with _lock(file):
                pass
        except TimeoutError:
            yield file
        else:
            _remove(file)


def running() -> list[Json]:
    """This user's adapters, oldest first. What dead ones left behind is removed."""
    trees: list[Json] = [read_object(str(file)) for file in _live_files()]
    return sorted((tree for tree in trees if tree.get("version") == 1), key=lambda tree: tree["started"])


async def publish(root: Actor) -> None:
    """Keep the file up to date until cancelled. An adapter that cannot write it runs all the same."""
    await trio.sleep(SETTLE_SECONDS)
    file = state_folder() / "running" / f"{os.getpid()}-{os.urandom(4).hex()}.json"
    try:
        make_private_folder(file.parent)
        list(_live_files())
        with _lock(file):
            while True:
                changed = root.watch()
                write_private(file, encode({"version": 1, **describe(root), "pid": os.getpid()}))
                await changed.wait()
                await trio.sleep(SETTLE_SECONDS)
    except OSError as error:
        log.info("`acptree ps` will not show this adapter: %s", error)
    finally:
        _remove(file)
