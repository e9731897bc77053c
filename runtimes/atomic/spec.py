"""`acptree atomic`."""

import argparse
import json
from contextlib import suppress
from typing import TYPE_CHECKING

from acptree.runtimes.atomic.launch import ATOMIC, MANAGED_FLAGS, AtomicConfig, cluster_folders
from acptree.runtimes.interface.settings import SettingsParser, boolean, seconds
from acptree.runtimes.interface.spec import Invocation, OtherCommand, Serving
from acptree.runtimes.pi_rpc.spec import add_shared_flags, shared_config, shared_spec, sign_in

if TYPE_CHECKING:
    from acptree.runtimes.interface.runtime import Runtime


def _argument_list(text: str) -> tuple[str, ...]:
    # The value is not repeated in the error, since it can hold an API key.
    with suppress(ValueError, RecursionError):
        words = json.loads(text)
        if isinstance(words, list) and all(isinstance(word, str) and "\0" not in word for word in words):
            return tuple(words)
    raise argparse.ArgumentTypeError('it must be a JSON array of strings without NUL, such as ["--model", "NAME"]')


def _add_flags(parser: SettingsParser) -> None:
    add_shared_flags(parser, ATOMIC)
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


def _configure(call: Invocation) -> Serving | OtherCommand:
    parser = call.parser
    options = call.options
    first: tuple[str, ...] = parser.variable("ATOMIC_ACP_ATOMIC_ARGS", _argument_list, ())
    config = shared_config(call, ATOMIC, MANAGED_FLAGS, first)
    signing_in = sign_in(call, config)
    if signing_in:
        return signing_in
    embedded_context = parser.variable("ATOMIC_ACP_ENABLE_EMBEDDED_CONTEXT", boolean, True)
    config = config._replace(
        embedded_context=embedded_context,
        keep=config.keep | (cluster_folders(config.machine) if options.reap == "default" else frozenset()),
        mcp=True,
        rpc_timeout=options.start_timeout or config.rpc_timeout,
    )
    folder = parser.variable("ATOMIC_ACP_DIR", config.machine.expand, None)
    own_config = AtomicConfig(options.wait_for_workflows, options.headless, folder)

    def runtime() -> "Runtime":
        from acptree.runtimes.atomic.runtime import AtomicRuntime

        return AtomicRuntime(config, own_config, call.own_command)

    # No spare: every start of Atomic saves an empty thread.
    return Serving(runtime)


SPEC = shared_spec(ATOMIC, _add_flags, _configure)
