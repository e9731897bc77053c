"""`acptree mcp`."""

import json
import os
from argparse import ArgumentTypeError
from contextlib import suppress

from acptree.actors.delegation.agents import DEPTH, read_depth, read_roster
from acptree.cli import flags
from acptree.cli.parser import Parser
from acptree.supervision.process.spawn import adopt_orphans

DESCRIPTION = """Offers other ACP agents as tools, as an MCP server on standard input and output.
They are claude_code, codex, and one for each entry of PI_ACP_EXTRA_AGENTS."""
EXAMPLE = """PI_ACP_EXTRA_AGENTS='{"opencode": {"command": "opencode", "args": ["acp"]}}' acptree mcp"""


def _depth_above() -> int:
    """Return the depth of the nearest delegate above us, or 0. Codex passes few variables on to an MCP server."""
    import psutil

    for process in psutil.Process().parents():
        with suppress(psutil.Error, OSError, KeyError, ArgumentTypeError):
            return read_depth(process.environ()[DEPTH])
    return 0


def run(argv: list[str]) -> int:
    parser = Parser("mcp", DESCRIPTION, EXAMPLE)
    parser.add_argument("--cwd", metavar="DIR", default=".", help="the project (default: this folder)")
    parser.add_argument("--list", action="store_true", help="check the variables, print the tools as JSON, and end")
    flags.add_sweep_flags(parser)
    flags.add_trace_flag(parser)
    options = parser.parse(argv)
    roster = read_roster(parser.variable)
    if options.list:
        print(json.dumps([entry.tool() for entry in roster.values()], indent=2))
        return 0
    cwd = os.path.abspath(os.path.expanduser(options.cwd))
    if not os.path.isdir(cwd):
        parser.error(f"--cwd: there is no folder {cwd}.")
    depth = (parser.variable(DEPTH, read_depth, 0) or _depth_above()) + 1
    flags.start_trace(parser, options.trace, "mcp")
    flags.start_logging(flags.log_level(parser))
    adopt_orphans()
    import trio

    from acptree.actors.delegation.delegate import Place
    from acptree.actors.delegation.mcp_server import serve_stdio

    place = Place(cwd, {**os.environ, DEPTH: str(depth)}, flags.exempt_programs(options), depth)
    return trio.run(serve_stdio, roster, place)
