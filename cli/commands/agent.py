"""`acptree agent`."""

import argparse
import os
import sys
from itertools import takewhile
from typing import NamedTuple

from acptree.cli import flags
from acptree.cli.parser import Parser
from acptree.runtimes.acp.spec import launch_of
from acptree.runtimes.discovery.node import Machine
from acptree.supervision.process.spawn import Launch, Spawned, adopt_orphans

DESCRIPTION = """Relays another ACP agent unchanged. Nothing that it starts is left running, its stray output
is kept off the protocol, and if it dies every open request is answered with the reason.
With --durable it is served as by `acptree acp`, and takes that command's options too, such as --grace and --notify."""


class Plan(NamedTuple):
    parser: Parser
    options: argparse.Namespace
    launch: Launch


def plan(argv: list[str]) -> Plan:
    parser = Parser("agent", DESCRIPTION, "acptree agent -- opencode acp", "[options] -- COMMAND ...")
    flags.add_durable_flag(parser)
    flags.add_sweep_flags(parser)
    flags.add_trace_flag(parser)
    if "--" not in argv and not {"-h", "--help"} & set(argv):
        parser.error("the agent's command goes after --.")
    for word in takewhile(lambda word: word != "--", argv):
        flag = word.partition("=")[0]
        if flag in ("--grace", "--notify"):
            parser.error(f"{flag} needs --durable, since without it the agent is only relayed.")
    options, command = parser.parse_with_rest(argv)
    return Plan(parser, options, launch_of(parser, command, flags.exempt_programs(options), Machine()))


def is_durable(argv: list[str]) -> bool:
    """Whether threads are to be durable. The agent is then served as an engine, so that acptree knows them."""
    parser = Parser("agent", DESCRIPTION, "")
    flags.add_durable_flag(parser)
    own = argv[: argv.index("--")] if "--" in argv else ["--help"]
    return not {"-h", "--help"} & set(own) and bool(parser.parse_known_args(own)[0].durable)


def run(argv: list[str]) -> int:
    if is_durable(argv) and not os.isatty(0):
        from acptree.cli.commands import stdio

        return stdio.run("acp", argv)
    parser, options, launch = plan(argv)
    level = flags.log_level(parser)
    if os.isatty(0):
        # An editor signs in by running its agent's command again, in a terminal and with more arguments.
        import subprocess

        return subprocess.call(launch.argv)
    flags.start_trace(parser, options.trace, "agent")
    adopt_orphans()
    early = Spawned(launch)
    flags.start_logging(level)
    import trio

    from acptree.actors.root import relay_stdio

    status, failure = trio.run(relay_stdio, early)
    if failure:
        print(f"{parser.prog}: {failure.message.partition(' Its last output')[0]}", file=sys.stderr)
    return status
