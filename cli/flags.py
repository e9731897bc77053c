"""The flags and variables that several commands share, and what they switch on."""

import argparse
import os
import re
import sys

from acptree.cli.parser import Parser
from acptree.project.rules.rule import rule
from acptree.runtimes.interface.guards import Sandboxing
from acptree.runtimes.interface.settings import amount, boolean, count, memory_size, seconds, word
from acptree.runtimes.interface.spec import EngineSpec
from acptree.supervision.process.exempt import EXEMPT
from acptree.supervision.process.spawn import MARKER_PREFIX

MAX_TURNS = 10
LOG_LEVELS = {"error": 40, "warn": 30, "warning": 30, "info": 20, "debug": 10, "trace": 10}


def add_session_flags(parser: Parser) -> None:
    group = parser.add_argument_group("threads")
    group.add_argument(
        "--silence-limit",
        type=seconds,
        default=parser.variable("PI_ACP_SETTLE_TIMEOUT_SECS", seconds, 600.0),
        metavar="SECONDS",
        help="fail a turn that is silent for this long while no tool runs; 0 for never (default: 600)",
    )
    group.add_argument(
        "--sleep-after",
        type=seconds,
        default=120,
        metavar="SECONDS",
        help="let an idle thread of pi give up its process, if that loses nothing; 0 for never (default: 120)",
    )
    group.add_argument(
        "--idle-timeout",
        type=seconds,
        metavar="SECONDS",
        help="stop an idle thread's processes, its dev servers too, until its next prompt (default: never)",
    )
    group.add_argument(
        "--when-busy",
        type=word,
        choices=("queue", "steer"),
        default="queue",
        help="hold a prompt that arrives during a turn (the default), or put it into that turn",
    )
    group.add_argument(
        "--no-editor-files",
        dest="editor_files",
        action="store_false",
        help="read and write files on the disk, never through the editor",
    )
    group.add_argument(
        "--no-checkpoints",
        dest="checkpoints",
        action="store_false",
        help="keep no copies of what each turn changes, and so offer no /diff, /undo and /redo",
    )
    add_durable_flag(parser, group)
    group.add_argument(
        "--grace",
        type=seconds,
        default=900,
        metavar="SECONDS",
        help="close a durable thread that has no editor once it has been idle for this long (default: 900)",
    )
    group.add_argument(
        "--notify",
        metavar="COMMAND",
        help="run this, with JSON on its input and no shell, when a thread starts to wait, finishes or fails",
    )
    add_guard_flags(parser)
    add_sweep_flags(parser)
    add_trace_flag(parser)


def add_durable_flag(parser: Parser, group: "argparse._ArgumentGroup | None" = None) -> None:
    # Whatever we start inherits the variable, and must still end with us.
    nested = any(name.startswith(MARKER_PREFIX) for name in parser.env)
    (group or parser).add_argument(
        "--durable",
        action=argparse.BooleanOptionalAction,
        default=parser.variable("ACPTREE_DURABLE", boolean, False) and not nested,
        help="let threads work on after the editor has gone; see `acptree threads` (default: ACPTREE_DURABLE, or no)",
    )


def add_guard_flags(parser: Parser) -> None:
    about = "A RULE is run:WORDS, edit:GLOB, read:GLOB, tool:GLOB or, for the sandbox, host:NAME."
    group = parser.add_argument_group("rules and limits", about)
    for flag, effect in ("--allow", "never ask about what this covers"), ("--deny", "refuse it, in every mode"):
        group.add_argument(flag, action="append", type=rule, default=[], metavar="RULE", help=f"{effect}; repeatable")
    add = group.add_argument
    add("--sandbox", action="store_true", help="keep commands to the project, away from keys and most of the network")
    add("--max-memory", type=memory_size, metavar="SIZE", help="end the largest job when a thread's jobs use more")
    add("--max-processes", type=count, metavar="N", help="end the largest job when a thread's jobs have more")
    add("--max-time", type=amount, metavar="SECONDS", help="stop a turn that takes longer")
    add("--max-cost", type=amount, metavar="USD", help="call the model no more once a thread has cost this much")
    add("--until", type=command_line, metavar="COMMAND", help="run this after each answer, and go on until it passes")
    add("--max-turns", type=count, metavar="N", help=f"give up on --until after this many (default: {MAX_TURNS})")


def command_line(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("the command is empty")
    return text


def check_guards(parser: Parser, options: argparse.Namespace, spec: EngineSpec) -> None:
    """Refuse the flags for a guard that would not hold."""
    if options.sandbox and spec.guards.sandbox is Sandboxing.NEVER:
        parser.error(spec.guards.sandbox.in_words(spec.title))
    if options.max_turns and not options.until:
        parser.error("--max-turns goes with --until.")
    for each in () if options.sandbox else (*options.allow, *options.deny):
        if each.kind == "host":
            parser.error(f"the rule {each} needs --sandbox, without which commands reach every host.")


def add_trace_flag(parser: Parser) -> None:
    parser.add_argument(
        "--trace",
        metavar="DIR",
        default=parser.variable("ACPTREE_TRACE", str, None),
        help="record both sides of the wire here, without secrets, for `acptree trace` (default: ACPTREE_TRACE)",
    )


def start_trace(parser: Parser, folder: str | None, name: str) -> None:
    if folder:
        from pathlib import Path

        from acptree.protocol.trace import recorder

        try:
            recorder.active = recorder.Trace(Path(folder).expanduser().absolute(), name)
        except OSError as error:
            parser.error(f"--trace or ACPTREE_TRACE: cannot write in {folder}: {error.strerror}.")


def add_sweep_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("processes")
    group.add_argument(
        "--keep", action="append", type=word, default=[], metavar="NAME", help="also spare this program; repeatable"
    )
    group.add_argument(
        "--reap",
        type=word,
        choices=("default", "all"),
        default="default",
        help="with `all`, spare nothing but what --keep names: not tmux, key agents, editors or browsers",
    )


def exempt_programs(options: argparse.Namespace) -> frozenset[str]:
    return frozenset(options.keep) | (EXEMPT if options.reap == "default" else frozenset())


def log_level(parser: Parser) -> int:
    def level(text: str) -> int:
        if text.lower() not in LOG_LEVELS:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of error, warning, info or debug")
        return LOG_LEVELS[text.lower()]

    # RUST_LOG also serves other programs, so only what it says of the adapter that we replace counts.
    inherited = re.search(r"(?:^|,)\s*pi[_-]acp\w*=(\w+)", os.environ.get("RUST_LOG", "").lower())
    return parser.variable("ACPTREE_LOG", level, LOG_LEVELS.get(inherited[1], 30) if inherited else 30)


def start_logging(level: int) -> None:
    import logging

    logging.basicConfig(stream=sys.stderr, level=logging.WARNING, format="acptree %(levelname)s %(name)s: %(message)s")
    logging.getLogger("acptree").setLevel(level)
