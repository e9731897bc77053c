"""`acptree atomic`."""

import argparse
import json
from contextlib import suppress
from typing import TYPE_CHECKING

from acptree.cli import serving
from acptree.cli.commands.pi import dialect_parser, dialect_settings, find_package
from acptree.cli.parser import boolean, own_command, seconds
from acptree.protocol.identity import LOGIN_FLAG
from acptree.runtimes.atomic.launch import ATOMIC, MANAGED_FLAGS, AtomicConfig, cluster_folders
from acptree.runtimes.discovery.node import Machine

if TYPE_CHECKING:
    from acptree.cli.integrations.installed import Found
    from acptree.runtimes.interface import Runtime

TITLE = ATOMIC.title
SIGN_IN = f"acptree atomic {LOGIN_FLAG}"


def argument_list(text: str) -> tuple[str, ...]:
    # The value is not repeated in the error, since it can hold an API key.
    with suppress(ValueError, RecursionError):
        words = json.loads(text)
        if isinstance(words, list) and all(isinstance(word, str) and "\0" not in word for word in words):
            return tuple(words)
    raise argparse.ArgumentTypeError('it must be a JSON array of strings without NUL, such as ["--model", "NAME"]')


def find(machine: Machine) -> "Found":
    return find_package(ATOMIC, machine)


def plan(argv: list[str]) -> serving.Plan:
    parser = dialect_parser(ATOMIC, "acptree atomic -- --model anthropic/claude-sonnet-4-5")
    parser.add_argument(
        "--start-timeout",
        metavar="SECONDS",
        type=seconds,
        default=parser.variable("ATOMIC_ACP_START_TIMEOUT_SECS", seconds, 0.0),
        help="the limit for Atomic's start and each control request (default: ATOMIC_ACP_START_TIMEOUT_SECS, or 30)",
    )
    group = parser.add_argument_group("questions and workflows")
    group.add_argument(
        "--headless",
        action=argparse.BooleanOptionalAction,
        default=parser.variable("ATOMIC_ACP_HEADLESS", boolean, False),
        help="end every question at once, since nobody is there (default: ATOMIC_ACP_HEADLESS, or no)",
    )
    group.add_argument(
        "--wait-for-workflows",
        action=argparse.BooleanOptionalAction,
        default=parser.variable("ATOMIC_ACP_WAIT_FOR_WORKFLOWS", boolean, True),
        help="keep a message open until its runs end (default: ATOMIC_ACP_WAIT_FOR_WORKFLOWS, or yes)",
    )
    first: tuple[str, ...] = parser.variable("ATOMIC_ACP_ATOMIC_ARGS", argument_list, ())
    options, settings = dialect_settings(parser, ATOMIC, argv, MANAGED_FLAGS, first)
    embedded_context = parser.variable("ATOMIC_ACP_ENABLE_EMBEDDED_CONTEXT", boolean, True)
    settings = settings._replace(
        embedded_context=embedded_context,
        keep=settings.keep | (cluster_folders(settings.machine) if options.reap == "default" else frozenset()),
        mcp=True,
        rpc_timeout=options.start_timeout or settings.rpc_timeout,
    )
    folder = parser.variable("ATOMIC_ACP_DIR", settings.machine.expand, None)
    preferences = AtomicConfig(options.wait_for_workflows, options.headless, folder)

    def runtime() -> "Runtime":
        from acptree.runtimes.atomic.runtime import AtomicRuntime

        return AtomicRuntime(settings, preferences, (*own_command(), "atomic", *argv))

    # No spare: every start of Atomic saves an empty thread.
    return serving.Plan(parser, options, runtime)


def run(argv: list[str]) -> int:
    return serving.serve(plan(argv))
