"""`acptree threads`."""

import argparse
import json
import sys
import time
from itertools import compress

import trio
from rich.live import Live
from rich.table import Table
from rich.text import Text

from acptree.actors.durable.listing import live_threads
from acptree.cli import flags, listing
from acptree.cli.client.screen import console
from acptree.cli.parser import Parser
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.framing import Json, besides
from acptree.protocol.text import printable
from acptree.runtimes.interface.settings import suggestion
from acptree.supervision.actor import root_cause

DESCRIPTION = """Lists and steers the threads of all your running adapters. An ID is any unique prefix.

  (no verb)        one row for each thread; those that wait for you come first
  attach ID        follow it, type prompts and answer questions; Ctrl-C cancels the turn, Ctrl-D leaves it running
  send ID PROMPT   queue a prompt, or - for standard input, and print the answer
  allow ID         print the open request, and allow it once
  reject ID        print the open request, and refuse it once
  cancel ID        stop the turn
  close ID         end the thread and all that it started; with --all, every thread"""

# For each verb: the words that follow it, and the flags that it takes.
VERBS = {
    "": ((), {"all", "watch", "json"}),
    "attach": (("ID",), set()),
    "send": (("ID", "PROMPT"), {"no_wait"}),
    "allow": (("ID",), set()),
    "reject": (("ID",), set()),
    "cancel": (("ID",), set()),
    "close": (("ID",), {"all"}),
}
ORDER = ("waiting", "working", "down", "idle", "asleep", "stored")
WATCH_SECONDS = 1


def table(rows: list[Json]) -> Table | str:
    if not rows:
        return "No thread is open."
    drawn = Table(box=None, pad_edge=False, header_style="dim")
    short = listing.short_ids([row["id"] for row in rows])
    drawn.add_column("ID", no_wrap=True, min_width=max(map(len, short.values())))
    drawn.add_column("TITLE", max_width=60)
    for name in ("ENGINE", "PROJECT", "STATE", "COST", "AGE"):
        drawn.add_column(name, no_wrap=name != "PROJECT", justify="right" if name in ("COST", "AGE") else "left")
    for row in rows:
        words = (short[row["id"]], row["title"] or "", row["engine"], listing.short_path(row["project"] or ""))
        drawn.add_row(
            *(Text(listing.one_line(each), no_wrap=True, overflow="ellipsis") for each in words),
            Text(row["state"], listing.STYLES.get(row["state"], "")),
            f"${row['cost']:.2f}" if row["cost"] else "",
            listing.age(time.time() - row["updated"]) if row["updated"] else "",
        )
    return drawn


async def show(options: argparse.Namespace) -> int:
    stored: list[Json] = []
    if options.all:
        from acptree.cli.stored import stored_threads

        stored = await stored_threads()

    async def rows() -> list[Json]:
        live = [besides(row, "socket", "opened", "runtime") for row in await live_threads()]
        open_ids = {row["id"] for row in live}
        found = live + [row for row in stored if row["id"] not in open_ids]
        # Scripts may read this field, which no thread has any more.
        found = [{"relayed": False, **row} for row in found]
        return sorted(found, key=lambda row: (ORDER.index(row["state"]), -(row["updated"] or 0)))

    screen = console()
    if options.watch and screen.is_terminal and not options.json:
        with Live(console=screen, auto_refresh=False) as live:
            while True:
                live.update(table(await rows()), refresh=True)
                await trio.sleep(WATCH_SECONDS)
    while True:
        if options.json:
            print(json.dumps(await rows()), flush=True)
        else:
            screen.print(table(await rows()))
        if not options.watch:
            return 0
        await trio.sleep(WATCH_SECONDS)


def _read(argv: list[str]) -> tuple[Parser, argparse.Namespace, str, list[str]]:
    parser = Parser("threads", DESCRIPTION, "acptree threads allow 019b7a3e", "[VERB [ID [PROMPT]]] [options]")
    parser.add_argument("--all", action="store_true", help="also list stored threads; with close, close every thread")
    parser.add_argument("--watch", action="store_true", help="keep the list up to date, until Ctrl-C")
    parser.add_argument("--json", action="store_true", help="print a JSON array; with --watch, one a second")
    parser.add_argument("--no-wait", action="store_true", help="with send, return once the prompt is queued")
    end = argv.index("--") if "--" in argv else len(argv)
    # A flag may stand between the words, which argparse does not allow.
    is_flag = [word.startswith("-") and word != "-" and " " not in word for word in argv[:end]]
    options = parser.parse(list(compress(argv, is_flag)))
    verb, *words = [word for word, flag in zip(argv, is_flag, strict=False) if not flag] + argv[end + 1 :] or [""]
    if verb not in VERBS:
        parser.error(
            f"there is no command {verb!r}.{suggestion(verb, VERBS)} It has: {', '.join(filter(None, VERBS))}."
        )
    wanted, allowed = VERBS[verb]
    for flag in ("all", "watch", "json", "no_wait"):
        if getattr(options, flag) and flag not in allowed:
            parser.error(f"--{flag.replace('_', '-')} does not go with {verb or 'the list'}.")
    if len(words) != (0 if options.all else len(wanted)):
        or_all = ", or --all" if verb == "close" else ""
        parser.error(f"{verb} takes {' and '.join(wanted)}{or_all}.")
    return parser, options, verb, words


def run(argv: list[str]) -> int:
    parser, options, verb, words = _read(argv)
    flags.start_logging(flags.log_level(parser))
    prompt = words[1] if verb == "send" else ""
    prompt = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace") if prompt == "-" else prompt
    if verb == "send" and not prompt.strip():
        parser.error("the prompt is empty.")
    try:
        try:
            if not verb:
                return trio.run(show, options)
            from acptree.cli.client import steering  # The list does not wait for a client's code.

            if words:
                steering.steer(verb, words[0], prompt, wait=not options.no_wait)
            else:
                trio.run(steering.close_all)
            return 0
        except BaseExceptionGroup as group:
            raise root_cause(group) from None
    except (RpcError, PermissionError) as error:
        parser.exit(1, f"{parser.prog}: {printable(error)}\n")
