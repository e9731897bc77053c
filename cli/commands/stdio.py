"""`acptree ENGINE`, for every engine: from its command line to an adapter on standard input and output."""

import argparse
import gc
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from acptree.cli import flags
from acptree.cli.parser import Parser, own_command, split_command
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.runtimes.interface.spec import Invocation, OtherCommand, Serving
from acptree.runtimes.registry import spec_of
from acptree.supervision.process.spawn import Launch, Spawned, adopt_orphans

if TYPE_CHECKING:
    from acptree.actors.session.config import SessionConfig

WANTED_FILES = 8192
# By then `initialize`, which an editor sends at once, has been answered.
PREPARE_DELAY = 0.02
HERE = Machine()
# The host's own copy of the code comes first in PYTHONPATH, which an archive's Python ignores.
_FROM_THE_COPY = (
    "import os, runpy, sys; sys.path.insert(0, os.environ['PYTHONPATH'].partition(os.pathsep)[0]); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)
HOST_COMMAND = (sys.executable, "-P", "-c", _FROM_THE_COPY, "acptree.cli.host")


def configure(
    name: str, argv: list[str], machine: Machine = HERE
) -> tuple[Parser, argparse.Namespace, Serving | OtherCommand]:
    spec = spec_of(name)
    parser = Parser(name, spec.description, spec.example, spec.usage, spec.refuse)
    parser.env = machine.env
    spec.add_flags(parser)
    flags.add_session_flags(parser)
    options, rest = parser.parse_with_rest(argv)
    flags.check_guards(parser, options, spec)
    call = Invocation(
        parser, options, tuple(rest), flags.exempt_programs(options), (*own_command(), name, *argv), machine
    )
    if options.notify is not None:
        program, *arguments = split_command(parser, "--notify", options.notify)
        found = chosen_program(program, machine) or parser.error(
            f"--notify: {program} was not found, or cannot be run."
        )
        options.notify = Launch((found, *arguments), machine.expand("."), dict(machine.env), call.keep)
    return parser, options, spec.configure(call)


def session_config(options: argparse.Namespace) -> "SessionConfig":
    from acptree.actors.session.config import SessionConfig
    from acptree.runtimes.interface.permission_modes import Mode
    from acptree.supervision.policy import Limits

    # Not every engine has these flags, and the one that has both lets the first win.
    permission = getattr(options, "bb_permission", None) or getattr(options, "permission", None)
    return SessionConfig(
        silence_limit=options.silence_limit or float("inf"),
        idle_timeout=options.idle_timeout or float("inf"),
        sleep_after=options.sleep_after or float("inf"),
        steer=options.when_busy == "steer",
        editor_files=options.editor_files,
        checkpoints=options.checkpoints,
        notify=options.notify,
        permission=Mode(permission) if permission else None,
        allow=tuple(options.allow),
        deny=tuple(options.deny),
        sandbox=options.sandbox,
        until=options.until,
        max_turns=options.max_turns or flags.MAX_TURNS,
        limits=Limits(options.max_memory, options.max_processes, options.max_time, options.max_cost),
    )


def allow_many_files() -> None:
    """Raise the limit on open files. A thread takes about seven, and macOS starts a program with room for 256."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < WANTED_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (WANTED_FILES if hard < 0 else min(WANTED_FILES, hard), hard))


def start_early(wanted: Serving) -> Spawned | None:
    # Whatever is wrong will be reported when a thread is opened.
    with suppress(Failure, OSError):
        launch = wanted.early() if wanted.early else None
        if launch:
            return Spawned(launch)
    return None


async def prepare() -> None:
    """Do while the first engine starts what would otherwise come between that and its thread."""
    import trio

    from acptree.protocol import structure

    await trio.sleep(PREPARE_DELAY)
    structure.prepare()
    await trio.sleep(PREPARE_DELAY)
    import_module("filelock")  # for the thread's claim


def _finish(work: Callable[[], Awaitable[int]], level: int) -> int:
    import trio

    from acptree.actors.root import until_signal

    statuses = []

    async def main() -> None:
        statuses.append(await work())

    flags.start_logging(level)
    adopt_orphans()
    number = trio.run(until_signal, main)
    return statuses[0] if number is None else 128 + number


def run(name: str, argv: list[str]) -> int:
    gc.disable()  # Starting up makes many objects. Its garbage is left to `reclaim_once`.
    parser, options, wanted = configure(name, argv)
    if isinstance(wanted, OtherCommand):
        done = wanted.run()
        gc.enable()
        return done if isinstance(done, int) else _finish(done, flags.log_level(parser))
    level = flags.log_level(parser)
    flags.start_trace(parser, options.trace, name)
    if options.durable:
        from acptree.actors.durable.entry import pipe_to_host

        gc.enable()
        return pipe_to_host(parser.prog, name, argv, HOST_COMMAND, traced=bool(options.trace))
    adopt_orphans()
    early = start_early(wanted)
    flags.start_logging(level)
    allow_many_files()
    # Only now, so that the engine's start-up overlaps our own.
    import trio

    from acptree.actors.root import serve_stdio
    from acptree.supervision.clock import AwakeClock

    runtime = wanted.runtime()
    config = session_config(options)
    spare = wanted.early is not None
    gc.freeze()
    gc.enable()

    async def main() -> int:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(prepare)
            return await serve_stdio(runtime, config, spare=spare, early=early)

    return trio.run(main, clock=AwakeClock())
