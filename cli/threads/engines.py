"""The installed engines, with their default settings, and the threads that they have stored."""

import logging
from contextlib import suppress
from functools import cache, partial

from acptree.cli.commands import stdio
from acptree.cli.settings.finders import finders
from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.runtime import Runtime
from acptree.runtimes.interface.spec import Place, Serving
from acptree.runtimes.registry import ENGINES, spec_of
from acptree.supervision.actor import supervising
from acptree.supervision.process.actor import ChildProcess

log = logging.getLogger(__name__)


def engine_named(label: str) -> str | None:
    """Return the name of the engine that a list shows with this label, unless it is an agent without one."""
    return label if label in ENGINES and label != "acp" else None


def runtime_for(label: str) -> Runtime | None:
    name = engine_named(label)
    return runtime_of(name) if name else None


@cache
def runtime_of(name: str) -> Runtime | None:
    """Return an engine's runtime, or None if it cannot be made because the engine is not installed."""
    if spec_of(name).known_as and not is_installed(name):
        return None
    wanted = stdio.configure(name, [], opens_threads=False).wanted
    assert isinstance(wanted, Serving)
    return wanted.runtime()


def is_installed(name: str) -> bool:
    with suppress(Failure):
        finders()[name].find(Machine(), Place())
        return True
    return False


async def stored_by(name: str) -> list[ThreadInfo]:
    """Return an installed engine's stored threads, of every project."""
    runtime = runtime_of(name)
    assert runtime
    found: list[ThreadInfo] = []
    cursor = None
    async with supervising("acptree", name) as root:
        runtime.spawn = partial(ChildProcess, root)
        try:
            while True:
                page, cursor = await runtime.threads(None, cursor)
                found += page
                if cursor is None:
                    break
        except (RpcError, OSError) as error:
            log.warning("The stored threads of %s are left out: %s", name, error)
    return found
