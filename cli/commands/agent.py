"""`acptree agent`."""

import argparse
import os
import sys
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from acptree.cli import flags
from acptree.cli.parser import Parser
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.acp.spec import launch_of
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.settings import BadSetting, Options
from acptree.supervision.process.spawn import Launch, Spawned, adopt_orphans

DESCRIPTION = """Relays another ACP agent unchanged. Nothing that it starts is left running, its stray output
is kept off the protocol, and if it dies every open request is answered with the reason.
With --durable it is served as by `acptree acp`, and takes that command's options too, such as --grace and --notify.
The same goes if the settings file or a variable sets a guard, `until` or `notify`, which a relay could not keep."""


class Plan(NamedTuple):
    parser: Parser
    options: Options
    launch: Launch


def make_parser() -> Parser:
    parser = Parser("agent", DESCRIPTION, "acptree agent -- opencode acp", "[options] -- COMMAND ...")
    flags.add_durable_flag(parser)
    flags.add_sweep_flags(parser)
    flags.add_trace_flag(parser)
    return parser


def plan(argv: list[str], command: str | None = None) -> Plan:
    parser = make_parser()
    if "--" not in argv and not {"-h", "--help"} & set(argv):
        parser.error("the agent's command goes after --.")
    for word in takewhile(lambda word: word != "--", argv):
        flag = word.partition("=")[0]
        if flag in ("--grace", "--notify"):
            parser.error(f"{flag} needs --durable, since without it the agent is only relayed.")
    given, words = parser.parse_with_rest(argv)
    with flags.at_start(parser):
        options = flags.in_force(parser, given, engine="acp", command=command)
    return Plan(parser, options, launch_of(parser, words, flags.exempt_programs(options), Machine()))


def needs_threads(argv: list[str], command: str | None = None) -> bool:
    """Whether the agent must be served as an engine. A relay knows no threads, so it cannot keep or guard any."""
    words = argv[: argv.index("--")] if "--" in argv else ["--help"]
    if {"-h", "--help"} & set(words):
        return False
    parser = make_parser()
    given, _ = parser.parse_known_args(words)
    engine = flags.engine_parser("acp")
    with flags.at_start(parser):
        tables = flags.settings_tables()
        folders = {None, *(table.project for table in tables.all)} if tables else {None}
        everywhere = [flags.in_force(engine, given, engine="acp", command=command, folder=each) for each in folders]
    return any(options.durable or _beyond_a_relay(engine, options) for options in everywhere)


def _beyond_a_relay(engine: Parser, options: Options) -> list[str]:
    """Return the keys of the settings in force that only a thread of ours could keep."""
    wanted = (each for each in engine.settings.values() if each.is_guard or each.key in ("until", "notify"))
    return [each.key for each in wanted if getattr(options, each.action.dest)]


def admit(command: str | None, params: dict[str, Any]) -> None:
    """Raise a Failure for a thread that has guards, from a file that has since changed or from a run."""
    from acptree.state.guards import GivenGuards
    from acptree.state.thread_state import ThreadState

    engine = flags.engine_parser("acp")
    folder = params["cwd"] if isinstance(params.get("cwd"), str) and "\0" not in params["cwd"] else None
    try:
        options = flags.in_force(engine, argparse.Namespace(), engine="acp", command=command, folder=folder)
    except BadSetting as error:
        raise Failure("badSetting", str(error)) from None
    for key in _beyond_a_relay(engine, options):
        message = f"{options.where(key)}`{key}` was set after this agent had started. Restart it, so that this holds."
        raise Failure("badSetting", message)
    thread_id = params.get("sessionId")
    earlier = GivenGuards.of(ThreadState("acp", thread_id)) if isinstance(thread_id, str) else GivenGuards()
    if earlier.is_of_a_run:
        message = f"Thread {thread_id} has guards from a run, which `acptree agent` cannot keep."
        raise Failure("badSetting", f"{message} Open it through `acptree acp`, or through its engine's own entry.")


def run(argv: list[str]) -> int:
    if needs_threads(argv) and not os.isatty(0):
        from acptree.cli.commands import stdio

        return stdio.run("acp", argv)
    parser, options, launch = plan(argv)
    level = flags.log_level(parser)
    if os.isatty(0):
        # An editor signs in by running its agent's command again, in a terminal and with more arguments.
        import subprocess

        return subprocess.call(launch.argv)
    flags.start_trace(parser, options, "agent")
    adopt_orphans()
    early = Spawned(launch)
    flags.start_logging(level)
    import trio

    from acptree.actors.root import relay_stdio

    status, failure = trio.run(relay_stdio, early, partial(admit, None))
    if failure:
        print(f"{parser.prog}: {failure.message.partition(' Its last output')[0]}", file=sys.stderr)
    return status
