"""The program of the host. Only a durable entry starts it, with the path at which it should listen."""

import logging
import os
import sys
from contextlib import suppress
from functools import partial

import attrs
import trio

from acptree.actors.local.admission import PrivateListener
from acptree.actors.local.host import Entry, Host
from acptree.actors.local.terminal import serve_terminals
from acptree.actors.root import root_actor, until_signal
from acptree.actors.session.config import durable
from acptree.cli import flags
from acptree.cli.commands import stdio
from acptree.cli.parser import Parser
from acptree.protocol import structure
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.registry import ENGINES
from acptree.runtimes.spec import Serving
from acptree.supervision.actor import ChildSpec
from acptree.supervision.clock import AwakeClock
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.spawn import adopt_orphans


def configure(name: str, argv: list[str], machine: Machine) -> Entry:
    refusal = Failure("protocol", "The host cannot serve this command line.")
    if name not in ENGINES:
        raise refusal
    try:
        _, options, wanted = stdio.configure(name, argv, machine)
    except SystemExit:  # The entry has read the same words, so a file must have changed since.
        raise refusal from None
    if not isinstance(wanted, Serving):
        raise refusal
    runtime = wanted.runtime()
    config = attrs.evolve(durable(stdio.session_config(options)), grace=options.grace, env=machine.env)
    # Other agents are told apart by their command.
    command = argv[argv.index("--") :] if runtime.lobby and "--" in argv else ()
    return Entry(runtime, config, (name, *command), wanted.early)


async def serve(path: str) -> None:
    async with root_actor("host") as root:
        host, listener = Host(root), PrivateListener(path)
        root.start(ChildSpec("terminals", "socket", partial(serve_terminals, threads=host.threads), TEMPORARY))
        root.start(ChildSpec("entries", "socket", partial(host.listen, listener, configure), TEMPORARY))
        # The entry waits for this line. On Windows our output would not end, since more than one handle holds it.
        with suppress(OSError):
            os.write(1, b"\n")
        os.dup2(2, 1)
        structure.prepare()
        try:
            await host.until_empty()
        finally:
            listener.close()
            await host.close()


def main(path: str) -> None:
    # Some editors end all that descends from the process which they started.
    if sys.platform != "win32" and os.fork():
        os._exit(0)
    logging.basicConfig(format="%(asctime)s host %(process)d %(levelname)s %(name)s: %(message)s")
    flags.start_logging(flags.log_level(Parser("host", "", "")))
    adopt_orphans()
    stdio.allow_many_files()
    trio.run(until_signal, partial(serve, path), clock=AwakeClock())


if __name__ == "__main__":
    main(sys.argv[1])
