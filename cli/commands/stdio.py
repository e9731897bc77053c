"""`acptree ENGINE`, for every engine: from its command line to an adapter on standard input and output."""

import gc
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from acptree.cli import flags
from acptree.cli.parser import Parser, own_command, split_command
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.runtimes.interface.settings import BadSetting, Options
from acptree.runtimes.interface.spec import Invocation, OtherCommand, Serving
from acptree.runtimes.registry import spec_of
from acptree.supervision.process.spawn import Launch, Spawned, adopt_orphans

if TYPE_CHECKING:
    from acptree.actors.session.config import SessionConfig
    from acptree.state.guards import GivenGuards

WANTED_FILES = 8192
# By then `initialize`, which an editor sends at once, has been answered.
PREPARE_DELAY = 0.02
# The host's own copy of the code comes first in PYTHONPATH, which an archive's Python ignores.
_FROM_THE_COPY = (
    "import os, runpy, sys; sys.path.insert(0, os.environ['PYTHONPATH'].partition(os.pathsep)[0]); "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)
HOST_COMMAND = (sys.executable, "-P", "-c", _FROM_THE_COPY, "acptree.cli.host")


class Configured(NamedTuple):
    """An engine's command line, with the variables and the settings file."""

    parser: Parser
    options: Options
    wanted: Serving | OtherCommand
    machine: Machine
    # For a thread in this folder and with these earlier guards, by the file as it is now. Raises BadSetting.
    options_in: Callable[[str | None, "GivenGuards"], Options]


def configure(
    name: str,
    argv: list[str],
    machine: Machine = flags.HERE,
    *,
    command: str | None = None,
    folder: str | None = None,
    opens_threads: bool = True,
) -> Configured:
    """`command` is the one that starts the engine, if it has a table. `folder` is given if all threads work in one."""
    spec = spec_of(name)
    parser = flags.engine_parser(name, machine)
    given, rest = parser.parse_with_rest(argv)

    def options_in(folder: str | None, earlier: "GivenGuards | None" = None) -> Options:
        read = partial(
            flags.in_force, parser, given, machine, engine=name, command=given.settings_of or command, folder=folder
        )
        if earlier and earlier.texts:
            from acptree.cli.settings import earlier_guards

            options = read(earlier=earlier_guards.as_table(parser, earlier, is_run=given.settings_of == "run"))
            earlier_guards.drop_unneeded_rules(options)
        else:
            options = read()
        if opens_threads:
            flags.check_guards(options, name, spec)
            options.notify = _notifier(options, machine)
        return options

    with flags.at_start(parser):
        options = options_in(folder)
    again = (*own_command(), name, *argv)
    call = Invocation(parser, options, tuple(rest), flags.exempt_programs(options), again, machine)
    return Configured(parser, options, spec.configure(call), machine, options_in)


def _notifier(options: Options, machine: Machine) -> Launch | None:
    if options.notify is None:
        return None
    what = f"{options.where('notify')}--notify"
    program, *arguments = split_command(what, options.notify)
    found = chosen_program(program, machine)
    if found is None:
        raise BadSetting(f"{what}: {program} was not found, or cannot be run.")
    return Launch((found, *arguments), machine.expand("."), dict(machine.env), flags.exempt_programs(options))


def guarded_config(options: Options) -> "SessionConfig":
    """Return the settings of a thread that has these guards, and nothing else."""
    from acptree.actors.session.config import SessionConfig
    from acptree.runtimes.interface.permission_modes import Mode
    from acptree.supervision.policy import Limits

    # The one engine that has both flags lets the first win.
    permission = getattr(options, "bb_permission", None) or options.permission
    return SessionConfig(
        permission=Mode(permission) if permission else None,
        allow=options.allow,
        deny=options.deny,
        sandbox=options.sandbox,
        limits=Limits(options.max_memory, options.max_processes, options.max_time, options.max_cost),
    )


def session_config(engine: Configured, *, lingers: bool = False, is_durable: bool = False) -> "SessionConfig":
    """Return the settings of an entry's threads. Those that `linger` outlive their editor by `--grace`."""
    import attrs

    from acptree.actors.session.config import durable
    from acptree.cli.settings.earlier_guards import to_store
    from acptree.state.guards import GivenGuards

    def config_for(options: Options, earlier: GivenGuards) -> "SessionConfig":
        config = attrs.evolve(
            guarded_config(options),
            silence_limit=options.silence_limit or float("inf"),
            idle_timeout=options.idle_timeout or float("inf"),
            sleep_after=options.sleep_after or float("inf"),
            steer=options.when_busy == "steer",
            editor_files=options.editor_files,
            checkpoints=options.checkpoints,
            grace=options.grace if lingers else float("inf"),
            notify=options.notify,
            until=options.until,
            max_turns=options.max_turns,
            env=engine.machine.env,
            earlier_guards=earlier,
            entry_guards=to_store(engine.options, GivenGuards()).texts,
            given_guards=to_store(options, earlier),
        )
        return durable(config) if is_durable else config

    def in_folder(folder: str | None, earlier: GivenGuards) -> "SessionConfig":
        try:
            return config_for(engine.options_in(folder, earlier), earlier)
        except BadSetting as error:
            raise Failure("badSetting", str(error)) from None

    return attrs.evolve(config_for(engine.options, GivenGuards()), by_folder=in_folder)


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
    engine = configure(name, argv)
    parser, options, wanted, *_ = engine
    if isinstance(wanted, OtherCommand):
        done = wanted.run()
        gc.enable()
        return done if isinstance(done, int) else _finish(done, flags.log_level(parser))
    level = flags.log_level(parser)
    flags.start_trace(parser, options, name)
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
    config = session_config(engine)
    spare = wanted.early is not None
    gc.freeze()
    gc.enable()

    async def main() -> int:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(prepare)
            return await serve_stdio(runtime, config, spare=spare, early=early)

    return trio.run(main, clock=AwakeClock())
