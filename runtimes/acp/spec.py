"""`acptree acp`."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from acptree.protocol.identity import LOGIN_FLAG
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.runtimes.discovery.npm import Package, find_program
from acptree.runtimes.discovery.npm_flags import add_place_flags, find_install, place_variables
from acptree.runtimes.interface.guards import Asks, Cost, Guards, Sandboxing
from acptree.runtimes.interface.settings import AT_START, SettingsParser
from acptree.runtimes.interface.spec import (
    GUARD_FLAGS,
    EngineSpec,
    Finder,
    Invocation,
    KnownAgent,
    OtherCommand,
    Place,
    Serving,
    add_permission,
)
from acptree.supervision.process.spawn import Launch

if TYPE_CHECKING:
    from acptree.runtimes.interface.runtime import Runtime

UNUSED = ("sleep-after", "when-busy")


def launch_of(parser: SettingsParser, command: Sequence[str], keep: frozenset[str], machine: Machine) -> Launch:
    """Return the launch of the agent that the words after `--` name."""
    if not command:
        parser.error("there is no command after --.")
    program = chosen_program(command[0], machine)
    if program is None:
        parser.error(f"{command[0]} was not found, or cannot be run.")
    return Launch((program, *command[1:]), machine.expand("."), dict(machine.env), keep)


def _configure(call: Invocation) -> Serving | OtherCommand:
    launch = launch_of(call.parser, [each for each in call.rest if each != LOGIN_FLAG], call.keep, call.machine)
    return _served(call, os.path.basename(call.rest[0]), launch, login=LOGIN_FLAG in call.rest)


def _add_mode_flags(parser: SettingsParser) -> None:
    about = "have acptree decide what is asked, starting in this mode (default: the agent's own mode decides)"
    add_permission(parser, about)
    about = "the agent's own mode in which it asks first; an agent that acptree does not know needs it for a guard"
    parser.setting(
        "asking-mode", about, str.strip, "ID", group=GUARD_FLAGS, not_per_project=AT_START, names_an_engine=True
    )


def _served(
    call: Invocation,
    title: str,
    launch: Launch,
    *,
    login: bool,
    name: str | None = None,
    known_as: KnownAgent | None = None,
) -> Serving | OtherCommand:
    def sign_in() -> int:
        import subprocess

        return subprocess.call(launch.argv, env=launch.env)

    def runtime() -> "Runtime":
        from acptree.runtimes.acp.config import Guarding
        from acptree.runtimes.acp.runtime import AcpRuntime

        levers = known_as.levers if known_as else None
        guarding = Guarding(asking_mode=call.options.asking_mode or None, levers=levers)
        return AcpRuntime(title, launch, guarding, label=name)

    # An editor signs in by running our command again in a terminal, with this flag and the agent's own arguments.
    return OtherCommand(LOGIN_FLAG, sign_in) if login else Serving(runtime)


def known_agent(
    name: str, package: Package, cost: Cost, sandbox: Sandboxing, sign_in: str, serve: tuple[str, ...] = ()
) -> EngineSpec:
    """Return the spec of an ACP agent that has a name of its own here, and that is searched for as pi is.

    `serve` has the words that make its program speak ACP. Its folder here has its `LEVERS` in `levers.py`.
    """
    known_as = KnownAgent(package.command, lambda: import_module(f"acptree.runtimes.{name}.levers").LEVERS)

    def add_flags(parser: SettingsParser) -> None:
        add_place_flags(parser, package)
        _add_mode_flags(parser)
        parser.add_argument(
            LOGIN_FLAG,
            dest="login",
            nargs=argparse.REMAINDER,
            help="run the agent in this terminal with the words that follow, to sign in",
        )

    def configure(call: Invocation) -> Serving | OtherCommand:
        options = call.options
        machine = call.machine
        try:
            program = find_program(package, machine, options.command, options.node)
        except Failure as failure:
            call.parser.error(failure.message)
        login = options.login is not None or LOGIN_FLAG in call.rest
        first = (options.login or ()) if login else serve
        argv = (*program.argv, *first, *(each for each in call.rest if each != LOGIN_FLAG))
        launch = Launch(argv, machine.expand("."), program.environment(machine), call.keep)
        return _served(call, package.title, launch, login=login, name=name, known_as=known_as)

    return EngineSpec(
        package.title,
        summary=f"Serve {package.title} as an engine, through {package.command}",
        description=f"Finds {package.command}, and serves it as `acptree acp` serves any agent.",
        usage="[options] [-- arguments]",
        example=f"acptree {name} --durable",
        add_flags=add_flags,
        configure=configure,
        guards=Guards(Asks.EVERY_CALL, cost, sandbox),
        finder=Finder(partial(find_install, package), Place("--command", "--node"), place_variables(package), sign_in),
        unused=UNUSED,
        known_as=known_as,
    )


SPEC = EngineSpec(
    "ACP agent",
    summary="Serve any other ACP agent as an engine, with a process for each thread",
    description="Serves another ACP agent to an editor on standard input and output, in ACP version 1 or 2.\n"
    "Each thread has a process of its own, so a fault costs one thread and closing it ends all that it started.",
    usage="[options] -- COMMAND ...",
    example="acptree acp -- claude-agent-acp",
    add_flags=_add_mode_flags,
    configure=_configure,
    guards=Guards(Asks.IF_NAMED, Cost.UNKNOWN, Sandboxing.IF_KNOWN),
    unused=UNUSED,
)
