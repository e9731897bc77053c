"""Reading Atomic's answers to the commands that only some of its versions have."""

from collections.abc import Awaitable
from typing import TypeVar

from acptree.runtimes.pi_rpc.client import Refused

T = TypeVar("T")


async def if_known(request: Awaitable[T]) -> T | None:
    """Return a command's data, or None if this Atomic does not have it. Atomic does not say which version it is."""
    try:
        return await request
    except Refused as refusal:
        if refusal.message.startswith("Unknown command"):
            return None
        raise
