"""The host's tree, and the engine that each entry's command line asks for."""

import gc
import logging
import os
from contextlib import suppress
from functools import partial

import trio

from acptree.actors.connection.admission import PrivateListener
from acptree.actors.connection.terminal_socket import serve_terminals
from acptree.actors.durable.host import Entry, Host
from acptree.actors.root import root_actor, until_signal
from acptree.cli import flags
from acptree.cli.commands import stdio
from acptree.cli.parser import Parser
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.spec import Serving
from acptree.runtimes.registry import ENGINES
from acptree.supervision.actor import ChildSpec
from acptree.supervision.clock import AwakeClock
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.spawn import Spawned


def configure(name: str, argv: list[str], machine: Machine) -> Entry:
    refusal = Failure("protocol", "The host cannot serve this command line.")
    if name not in ENGINES:
        raise refusal
    try:
        engine = stdio.configure(name, argv, machine)
    except SystemExit:  # The entry has read the same words, so a file must have changed since.
        raise refusal from None
    wanted = engine.wanted
    if not isinstance(wanted, Serving):
        raise refusal
    runtime = wanted.runtime()
    config = stdio.session_config(engine, lingers=True, is_durable=True)
    # Other agents are told apart by their command.
    command = argv[argv.index("--") :] if runtime.speaks_acp and "--" in argv else ()
    return Entry(runtime, config, (name, *command), wanted.early)


async def serve(path: str, early: dict[str, Spawned]) -> None:
    async with root_actor("host") as root:
        host = Host(root)
        listener = PrivateListener(path)
        for name, spawned in early.items():
            host.keep_spare((name,), spawned)
        root.start(ChildSpec("terminals", "socket", partial(serve_terminals, threads=host.threads), TEMPORARY))
        root.start(ChildSpec("entries", "socket", partial(host.listen, listener, configure), TEMPORARY))
        # The entry waits for this line. On Windows our output would not end, since more than one handle holds it.
        with suppress(OSError):
            os.write(1, b"\n")
        os.dup2(2, 1)
        try:
            await stdio.prepare()
            async with trio.open_nursery() as watching:

                async def end_if_unreachable() -> None:
                    await host.until_unreachable(listener)
                    watching.cancel_scope.cancel()

                watching.start_soon(end_if_unreachable)
                await host.until_empty()
                listener.close()  # before anything else runs, or an entry could still get in
                watching.cancel_scope.cancel()
        finally:
            listener.close()
            await host.close()


def run(path: str, early: dict[str, Spawned]) -> None:
    """Serve as the host. `early` has what was started ahead of time, by the name of its engine."""
    logging.basicConfig(format="%(asctime)s host %(process)d %(levelname)s %(name)s: %(message)s")
    flags.start_logging(flags.log_level(Parser("host", "", "")))
    gc.freeze()
    gc.enable()
    trio.run(until_signal, partial(serve, path, early), clock=AwakeClock())
