"""`acptree threads`."""

import argparse
import os
import sys
import time
from contextlib import suppress
from datetime import datetime

import trio

from acptree.cli import flags
from acptree.cli.client.run_options import FAILED, NO_THREAD
from acptree.cli.parser import Parser
from acptree.cli.threads import rows
from acptree.protocol.jsonrpc.errors import NOT_FOUND, RpcError
from acptree.protocol.text import printable
from acptree.runtimes.interface.settings import seconds, suggestion, time_limit
from acptree.supervision.actor import root_cause

DESCRIPTION = """Lists, steers and lands your threads. An ID is a thread's name, or any unique start of its id.

  (no verb)        one row for each open thread; those that wait for you come first
  attach ID        follow it, type prompts and answer questions; Ctrl-C cancels the turn, Ctrl-D leaves it running
  send ID PROMPT   queue a prompt, or - for standard input, and print the answer
  allow ID         print the open request, and allow it once
  reject ID        print the open request, and refuse it once
  cancel ID        stop the turn
  close ID         end the thread and all that it started; with --all, every thread
  wait ID ...      wait until their turns end or one needs you, and exit as `acptree run` would have
  show ID          print the conversation as Markdown
  diff ID          print all that the thread has changed, as a patch
  land ID          merge its worktree into your current branch, and remove the worktree
  search WORD ...  find the threads in which a line has all of these words
  delete ID        remove the thread, its worktree and all that acptree keeps of it"""

# For each verb: the words that follow it, and the flags that it takes.
VERBS = {
    "": ("", {"all", "watch", "json", "since", "project"}),
    "attach": ("ID", set()),
    "send": ("ID PROMPT", {"no_wait"}),
    "allow": ("ID", set()),
    "reject": ("ID", set()),
    "cancel": ("ID", set()),
    "close": ("ID", {"all"}),
    "wait": ("ID ...", {"json", "timeout"}),
    "show": ("ID", {"json"}),
    "diff": ("ID", {"json"}),
    "land": ("ID", {"json", "check"}),
    "search": ("WORD ...", {"json", "since", "project"}),
    "delete": ("ID", {"yes"}),
}
WITH_A_VALUE = ("--since", "--project", "--timeout", "--check")


def _moment(text: str) -> float:
    # A bare number could be a year, or an age in any unit.
    if text.strip()[-1:].isalpha():
        with suppress(argparse.ArgumentTypeError):
            return time.time() - seconds(text)
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.strip()).timestamp()
    raise argparse.ArgumentTypeError(
        f"{text!r} is neither an age such as 90m, 12h or 7d, nor a date such as 2027-01-31"
    )


def make_parser() -> Parser:
    parser = Parser("threads", DESCRIPTION, "acptree threads allow 019b7a3e", "[VERB [WORD ...]] [options]")
    add = parser.add_argument
    add("--all", action="store_true", help="also list stored threads; with close, close every thread")
    add("--since", type=_moment, metavar="WHEN", help="only threads, stored ones too, used since 12h ago or a date")
    add("--project", type=os.path.expanduser, metavar="DIR", help="only the threads of this folder, stored ones too")
    add("--watch", action="store_true", help="keep the list up to date, until Ctrl-C")
    add("--json", action="store_true", help="print JSON; with --watch, one array a second")
    add("--no-wait", action="store_true", help="with send, return once the prompt is queued")
    add("--timeout", type=time_limit, metavar="TIME", help="with wait, give up after this long, with the status 3")
    add("--check", type=flags.command_line, metavar="COMMAND", help="with land, this must pass on the merged result")
    add("--yes", "-y", action="store_true", help="with delete, do not ask")
    return parser


def _read(argv: list[str]) -> tuple[Parser, argparse.Namespace, str, list[str]]:
    parser = make_parser()
    end = argv.index("--") if "--" in argv else len(argv)
    # A flag may stand between the words, which argparse does not allow.
    given: list[str] = []
    words: list[str] = []
    for before, word in zip(["", *argv], argv[:end], strict=False):
        is_flag = word.startswith("-") and word != "-" and " " not in word.partition("=")[0]
        (given if is_flag or before in WITH_A_VALUE else words).append(word)
    options = parser.parse(given)
    verb, *words = words + argv[end + 1 :] or [""]
    if verb not in VERBS:
        known = ", ".join(filter(None, VERBS))
        parser.error(f"there is no command {verb!r}.{suggestion(verb, VERBS)} It has: {known}.")
    wanted, allowed = VERBS[verb]
    for flag, value in vars(options).items():
        if value and flag not in allowed:
            parser.error(f"--{flag.replace('_', '-')} does not go with {verb or 'the list'}.")
    if wanted.endswith("..."):
        if not "".join(words).strip():
            parser.error(f"{verb} takes at least one {wanted.split()[0]}.")
    elif len(words) != (0 if options.all else len(wanted.split())):
        or_all = ", or --all" if verb == "close" else ""
        parser.error(f"{verb} takes {' and '.join(wanted.split())}{or_all}.")
    return parser, options, verb, words


def _carry_out(verb: str, words: list[str], options: argparse.Namespace) -> int:
    """Each command imports only its own code."""
    match verb:
        case "":
            from acptree.cli.threads import table

            return trio.run(table.show, options)
        case "wait":
            from acptree.cli.threads.wait import wait

            return trio.run(lambda: wait(words, options.timeout, as_json=options.json))
        case "search":
            from acptree.cli.threads import reading

            found = list({row["id"]: row for row in reading.Search(" ".join(words).split()).matches()}.values())
            return reading.print_matches(rows.narrowed(found, options.since, options.project), as_json=options.json)
    from acptree.cli.client import steering

    if not words:
        trio.run(steering.close_all)
        return 0
    if verb in ("diff", "land", "delete"):
        from acptree.cli.client.moved_jobs import follow

        follow(".", words[0], words[0], lambda text: print(printable(f"acptree threads: {text}"), file=sys.stderr))
    row = trio.run(lambda: rows.find(words[0], is_strict=verb in ("land", "delete")))
    match verb:
        case "show":
            from acptree.cli.threads import reading

            return reading.show(row, as_json=options.json)
        case "diff" | "land":
            from acptree.cli.threads import changes

            if verb == "diff":
                return changes.diff(row, as_json=options.json)
            return changes.land(row, options.check, as_json=options.json)
        case "delete":
            from acptree.cli.threads.delete import delete

            return delete(row, yes=options.yes)
        case "attach" if row["state"] in ("asleep", "down", "stored"):
            from acptree.cli.threads import reading

            reading.show_last_turn(row)
    steering.steer(verb, row, "".join(words[1:]), wait=not options.no_wait)
    return 0


def run(argv: list[str]) -> int:
    parser, options, verb, words = _read(argv)
    flags.start_logging(flags.log_level(parser))
    if verb == "send" and words[1] == "-":
        words[1] = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    if verb == "send" and not words[1].strip():
        parser.error("the prompt is empty.")
    try:
        try:
            return _carry_out(verb, words, options)
        except BaseExceptionGroup as group:
            raise root_cause(group) from None
    except BrokenPipeError:
        raise
    except (RpcError, OSError) as error:
        is_unknown = verb == "wait" and isinstance(error, RpcError) and error.code == NOT_FOUND
        parser.exit(NO_THREAD if is_unknown else FAILED, f"{parser.prog}: {printable(error)}\n")
