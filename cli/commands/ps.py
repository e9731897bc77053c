"""`acptree ps`."""

import json
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from itertools import chain

from acptree.cli.parser import Parser
from acptree.cli.ps.trees import snapshot
from acptree.protocol.jsonrpc.framing import Json
from acptree.supervision.process.abandoned import sweep_abandoned

SAMPLE_SECONDS = 0.1
WATCH_SECONDS = 1.0


def make_parser() -> Parser:
    parser = Parser("ps", "Shows what each of your running adapters has under it.", "acptree ps --watch")
    parser.add_argument("--watch", action="store_true", help="keep it up to date, until Ctrl-C")
    parser.add_argument("--json", action="store_true", help="print a JSON array; with --watch, one a second")
    return parser


def run(argv: list[str]) -> int:
    parser = make_parser()
    options = parser.parse(argv)
    if sys.platform != "win32":
        sweep_abandoned()  # Or it would say that nothing runs while a dead adapter's jobs do.

    def later() -> Iterator[list[Json]]:
        while options.watch:
            time.sleep(WATCH_SECONDS / 2)
            yield snapshot(WATCH_SECONDS / 2)

    try:
        # Importing the table's library takes much of the time in which CPU use is sampled.
        first = snapshot(SAMPLE_SECONDS, lambda: options.json or import_module("acptree.cli.ps.table"))
        if options.json:
            for trees in chain([first], later()):
                print(json.dumps(trees), flush=True)
        else:
            from acptree.cli.ps.table import show

            show(chain([first], later()), watch=options.watch)
    except PermissionError as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    return 0
