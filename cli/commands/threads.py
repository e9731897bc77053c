"""`acptree threads`."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import compress

import trio
from rich.live import Live
from rich.table import Table
from rich.text import Text

from acptree.actors.durable.client import LiveThread, by_prefix, live_threads, reach
from acptree.cli import flags, listing
from acptree.cli.client.screen import console
from acptree.cli.parser import Parser
from acptree.protocol.jsonrpc.errors import NOT_FOUND, Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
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
        live = [{key: value for key, value in row.items() if key != "socket"} for row in await live_threads()]
        open_ids = {row["id"] for row in live}
        found = live + [row for row in stored if row["id"] not in open_ids]
        return sorted(found, key=lambda row: (ORDER.index(row["state"]), -(row["updated"] or 0)))

    screen = console()
    if options.watch and screen.is_terminal and not options.json:
        with Live(console=screen, auto_refresh=False) as live:
            while True:
                live.update(table(await rows()), refresh=True)
                await trio.sleep(WATCH_SECONDS)
    while True:
        print(json.dumps(await rows()), flush=True) if options.json else screen.print(table(await rows()))
        if not options.watch:
            return 0
        await trio.sleep(WATCH_SECONDS)


async def close_all() -> int:
    failures = []

    async def close(row: Json) -> None:
        try:
            async with reach(row) as thread:
                await thread.call("close")
            print(f"Closed {printable(row['id'])}.")
        except RpcError as error:
            if error.code != NOT_FOUND:
                failures.append(error)

    async with trio.open_nursery() as nursery:
        for row in await live_threads():
            nursery.start_soon(close, row)
    if failures:
        raise failures[0]
    return 0


async def decide(thread: LiveThread, *, yes: bool) -> None:
    from acptree.cli.client.attached import lines_of, plain_answer

    if not (questions := await thread.call("questions")):
        raise Failure("question", f"Thread {thread.id} is not waiting for an answer.")
    print(printable("\n".join(lines_of(questions[0]))), flush=True)
    await thread.call("answer", question=questions[0]["id"], answer=plain_answer(questions[0], yes=yes))
    print("Allowed once." if yes else "Rejected.")


async def send(thread: LiveThread, prompt: str) -> int:
    from acptree.cli.client.order import Result
    from acptree.cli.client.turn_printer import TextConsole

    printer = TextConsole()
    try:
        stop = await thread.turn(prompt, printer.update, partial(_say_waiting, printer.remark, thread.id))
    finally:
        printer.ended(Result(stop_reason="end_turn"))
    if stop != "end_turn":
        raise Failure("stopped", f"The turn ended with {stop}.")
    return 0


def _say_waiting(say: Callable[[str], None], thread_id: str, question: Json) -> None:
    say(f"? {question['title']}\n  Answer in the editor, or with `acptree threads allow {thread_id}` or `reject`.")


async def steer(verb: str, prefix: str, prompt: str, *, wait: bool) -> int:
    if not (row := by_prefix(await live_threads(), prefix)):
        advice = "`acptree threads` lists them, and `acptree run ENGINE --session ID` continues a stored one."
        raise Failure("notFound", f"No open thread has an id that begins with {prefix}. {advice}")
    async with reach(row) as thread:
        match verb:
            case "attach":
                from acptree.cli.client.attached import Attached

                await Attached(thread).run()
            case "send" if wait:
                return await send(thread, prompt)
            case "send":
                await thread.queue(prompt)
            case "allow" | "reject":
                await decide(thread, yes=verb == "allow")
            case "cancel":
                print("Cancelled." if (await thread.call("cancel"))["stopped"] else "No turn was under way.")
            case "close":
                await thread.call("close")
                print(f"Closed {printable(thread.id)}.")
    return 0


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
        parser.error(f"{verb!r} is not a verb.{suggestion(verb, VERBS)}")
    wanted, allowed = VERBS[verb]
    for flag in ("all", "watch", "json", "no_wait"):
        if getattr(options, flag) and flag not in allowed:
            parser.error(f"--{flag.replace('_', '-')} does not go with {verb or 'the list'}.")
    if len(words) != (0 if options.all else len(wanted)):
        parser.error(f"{verb} takes {' and '.join(wanted)}{', or --all' * (verb == 'close')}.")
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
            if not words:
                return trio.run(close_all) if verb else trio.run(show, options)
            return trio.run(partial(steer, verb, words[0], prompt, wait=not options.no_wait))
        except BaseExceptionGroup as group:
            raise root_cause(group) from None
    except (RpcError, PermissionError) as error:
        parser.exit(1, f"{parser.prog}: {printable(error)}\n")
