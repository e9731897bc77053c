"""Whether the sandbox works on this machine, for `doctor` and `setup`."""

import os
from typing import NamedTuple

import trio

from acptree.actors.session.features.sandbox.back_ends import require_working
from acptree.runtimes.interface.guards import Sandboxing
from acptree.runtimes.registry import spec_of
from acptree.supervision.actor import Actor, supervising
from acptree.supervision.sandbox.back_end import Unavailable


class Trial(NamedTuple):
    works: bool
    words: str


def takes_sandbox(engine: str) -> bool:
    return spec_of(engine).guards.sandbox is not Sandboxing.NEVER


async def try_sandbox(root: Actor) -> Trial:
    try:
        return Trial(True, f"The sandbox works, with {await require_working(root, os.environ)}.")
    except (Unavailable, OSError) as error:
        return Trial(False, f"The sandbox does not work here. {error}")


def tried_sandbox() -> Trial:
    async def run() -> Trial:
        async with supervising("acptree", "setup") as root:
            return await try_sandbox(root)

    return trio.run(run)
