"""`acptree acp`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from acptree.protocol.identity import LOGIN_FLAG
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.runtimes.settings import SettingsParser
from acptree.runtimes.spec import EngineSpec, Errand, Invocation, Serving
from acptree.supervision.process.spawn import Launch

if TYPE_CHECKING:
    from acptree.runtimes.interface import Runtime


def launch_of(parser: SettingsParser, command: Sequence[str], keep: frozenset[str], machine: Machine) -> Launch:
    """The agent that the words after `--` name."""
    if not command:
        parser.error("there is no command after --.")
    program = chosen_program(command[0], machine)
    if program is None:
        parser.error(f"{command[0]} was not found, or cannot be run.")
    return Launch((program, *command[1:]), machine.expand("."), dict(machine.env), keep)


def _configure(call: Invocation) -> Serving | Errand:
    launch = launch_of(call.parser, [word for word in call.rest if word != LOGIN_FLAG], call.keep, call.machine)

    def sign_in() -> int:
        import subprocess

        return subprocess.call(launch.argv)

    def runtime() -> "Runtime":
        from acptree.runtimes.acp.runtime import AcpRuntime

        return AcpRuntime(os.path.basename(call.rest[0]), launch)

    # An editor signs in by running our command again in a terminal, with this flag and the agent's own arguments.
    return Errand(LOGIN_FLAG, sign_in) if LOGIN_FLAG in call.rest else Serving(runtime)


SPEC = EngineSpec(
    "ACP agent",
    summary="Serve any other ACP agent as an engine, with a process for each thread",
    description="Serves another ACP agent to an editor on standard input and output, in ACP version 1 or 2.\n"
    "Each thread has a process of its own, so a fault costs one thread and closing it ends all that it started.",
    usage="[options] -- COMMAND ...",
    example="acptree acp -- claude-agent-acp",
    add_flags=lambda parser: None,
    configure=_configure,
)
