"""What every engine's command shares: its flags, its log, and the way from parsed settings to a running adapter.

Nothing heavy is imported before `Plan.early` has been started, so that the engine's start-up overlaps our own.
"""

import argparse
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from acptree.cli.parser import Parser, seconds, word
from acptree.cli.startup import lean_imports
from acptree.protocol.jsonrpc.errors import Failure
from acptree.supervision.process.exempt import EXEMPT
from acptree.supervision.process.spawn import Launch, Spawned, adopt_orphans

if TYPE_CHECKING:
    from acptree.actors.session.config import SessionConfig
    from acptree.runtimes.interface import Runtime

WANTED_FILES = 8192
LOG_LEVELS = {"error": 40, "warn": 30, "warning": 30, "info": 20, "debug": 10, "trace": 10}


class Plan(NamedTuple):
    """An engine, as its command line and variables describe it. Each engine's command has `plan(argv) -> Plan`."""

    parser: Parser
    options: argparse.Namespace
    runtime: Callable[[], "Runtime"]
    # What to start ahead of time. None for an engine that has no spares.
    early: Callable[[], Launch | None] | None = None

    @property
    def spare(self) -> bool:
        return self.early is not None and not self.options.no_spare

    def session_config(self) -> "SessionConfig":
        from acptree.actors.session.config import SessionConfig

        return SessionConfig(
            silence_limit=self.options.silence_limit or float("inf"),
            idle_timeout=self.options.idle_timeout or float("inf"),
            steer=self.options.when_busy == "steer",
        )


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
    add_sweep_flags(parser)
    add_trace_flag(parser)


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


def spared(options: argparse.Namespace) -> frozenset[str]:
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


def allow_many_files() -> None:
    """Each open thread takes about seven descriptors, and macOS starts a program with room for 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < WANTED_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (WANTED_FILES if hard < 0 else min(WANTED_FILES, hard), hard))


def serve(plan: Plan) -> int:
    """Serve ACP on standard input and output."""
    level = log_level(plan.parser)
    start_trace(plan.parser, plan.options.trace, plan.parser.prog.split()[-1])
    adopt_orphans()
    early = None
    if plan.early and plan.spare:
        # Whatever is wrong will be reported when a thread is opened.
        with suppress(Failure, OSError):
            launch = plan.early()
            early = Spawned(launch) if launch else None
    start_logging(level)
    allow_many_files()
    with lean_imports():
        import trio

        from acptree.actors.root import serve_stdio
        from acptree.supervision.clock import AwakeClock

        runtime, config = plan.runtime(), plan.session_config()
    return trio.run(lambda: serve_stdio(runtime, config, spare=plan.spare, early=early), clock=AwakeClock())
