"""`acptree mcp`."""

import json
import os
from argparse import ArgumentTypeError
from contextlib import suppress

from acptree.actors.delegation.agents import DEPTH, read_depth, roster_in
from acptree.cli import flags
from acptree.cli.parser import Parser
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.interface.settings import BadSetting
from acptree.runtimes.interface.spec import add_permission
from acptree.supervision.process.spawn import adopt_orphans

DESCRIPTION = """Offers other ACP agents as tools, as an MCP server on standard input and output.
They are claude_code, codex, and one for each table [delegate.NAME] of the settings file."""
EXAMPLE = "acptree mcp --deny 'run:git push'"


def _depth_above() -> int:
    """Return the depth of the nearest delegate above us, or 0. Codex passes few variables on to an MCP server."""
    import psutil

    for process in psutil.Process().parents():
        with suppress(psutil.Error, OSError, KeyError, ArgumentTypeError):
            return read_depth(process.environ()[DEPTH])
    return 0


def make_parser() -> Parser:
    parser = Parser("mcp", DESCRIPTION, EXAMPLE)
    parser.add_argument("--cwd", metavar="DIR", default=".", help="the project (default: this folder)")
    parser.add_argument("--list", action="store_true", help="check the settings, print the tools as JSON, and end")
    parser.prefix = flags.PREFIX
    flags.add_guard_flags(parser)
    add_permission(parser, "have acptree decide what each delegate asks, by this mode (default: its own mode decides)")
    flags.add_sweep_flags(parser)
    flags.add_trace_flag(parser)
    return parser


def run(argv: list[str]) -> int:
    parser = make_parser()
    given = parser.parse(argv)
    cwd = flags.project_folder(parser, given.cwd)
    with flags.at_start(parser):
        options = flags.in_force(parser, given, command="mcp", folder=cwd)
        roster = roster_in(os.environ)
        if options.list:
            print(json.dumps([entry.tool() for entry in roster.values()], indent=2))
            return 0
        flags.check_host_rules(options)
    depth = (parser.variable(DEPTH, read_depth, 0) or _depth_above()) + 1
    flags.start_trace(parser, options, "mcp")
    flags.start_logging(flags.log_level(parser))
    adopt_orphans()
    import attrs
    import trio

    from acptree.actors.delegation.delegate import Place
    from acptree.actors.delegation.mcp_server import serve_stdio
    from acptree.actors.session.config import SessionConfig
    from acptree.cli.commands.stdio import guarded_config

    def guards_in(folder: str | None, _: object) -> SessionConfig:
        try:
            present = flags.in_force(parser, given, command="mcp", folder=folder)
            flags.check_host_rules(present)
        except BadSetting as error:
            raise Failure("badSetting", str(error)) from None
        return guarded_config(present)

    guards = attrs.evolve(guarded_config(options), by_folder=guards_in)
    place = Place(cwd, {**os.environ, DEPTH: str(depth)}, flags.exempt_programs(options), depth, guards)
    return trio.run(serve_stdio, roster, place)
