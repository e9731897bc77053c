"""Runs the benchmarks and prints their table. Each module named in SUITES has `rows(rounds) -> Iterator[Row]`."""

import argparse
import importlib

from benchmarks import page
from benchmarks.table import HEADER_WITH_GOALS

SUITES = [
    "pi",
    "memory",
    "everyday",
    "large",
    "atomic",
    "zcode",
    "remote",
    "durable",
    "mcp",
    "workloads",
    "files",
    "subagents",
    "unattended",
    "sandbox",
    "jobs",
    "terminal",
    "commands",
]

parser = argparse.ArgumentParser(prog="scripts/bench", description="Times acptree beside its peer, or beside a floor.")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
parser.add_argument("--rounds", type=int, default=7, help="turns that each side takes; medians are shown (default: 7)")
parser.add_argument("--write", action="store_true", help="put the figures into docs/internals/performance.md")
options = parser.parse_args()

print(HEADER_WITH_GOALS, flush=True)
found = {}
for suite in options.suites or SUITES:
    found[suite] = []
    for row in importlib.import_module(f"benchmarks.{suite}").rows(options.rounds):
        print(row.with_goal(), flush=True)
        found[suite].append(row)
    if options.write:
        page.write_table(suite, found[suite])
if options.write and {"pi", "memory", "everyday"} <= found.keys():
    page.write_headline(found["pi"] + found["memory"] + found["everyday"])
