"""The program of the host. Only a durable entry starts it, with the path at which it should listen.

Its input has that entry's first line, so that the engine's start-up can overlap our own.
"""

import gc
import json
import os
import sys
from contextlib import suppress

from acptree.cli.commands import stdio
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.spec import Serving
from acptree.supervision.process.spawn import Spawned, adopt_orphans


def _start_early() -> dict[str, Spawned]:
    # Whatever is wrong will be reported when the entry comes.
    with suppress(ValueError, SystemExit):
        hello = json.loads(sys.stdin.buffer.readline())
        wanted = stdio.configure(hello["engine"], hello["argv"], Machine(hello["env"], folder=hello["folder"])).wanted
        early = stdio.start_early(wanted) if isinstance(wanted, Serving) else None
        if early:
            return {hello["engine"]: early}
    return {}


def main(path: str) -> None:
    # Some editors end all that descends from the process which they started.
    if sys.platform != "win32" and os.fork():
        os._exit(0)
    gc.disable()  # Starting up makes many objects. Its garbage is left to `reclaim_once`.
    adopt_orphans()
    early = _start_early()
    stdio.allow_many_files()
    from acptree.cli import hosting

    hosting.run(path, early)


if __name__ == "__main__":
    main(sys.argv[1])
