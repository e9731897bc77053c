"""`acptree pi`."""

import argparse
import signal
import subprocess
import sys
from typing import TYPE_CHECKING

from acptree.cli import serving
from acptree.cli.parser import Parser, boolean, own_command, seconds, word
from acptree.protocol.identity import LOGIN_FLAG, VERSION
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine, show_version
from acptree.runtimes.discovery.npm import Package
from acptree.runtimes.permission_modes import Mode
from acptree.runtimes.pi_rpc.launch import MANAGED_FLAGS, PI, PiConfig

if TYPE_CHECKING:
    from acptree.cli.integrations.installed import Found
    from acptree.runtimes.interface import Runtime

TITLE = PI.title
SIGN_IN = f"acptree pi {LOGIN_FLAG}"


def dialect_parser(package: Package, example: str) -> Parser:
    """The flags of pi and of its forks."""
    name, title = package.command, package.title
    parser = Parser(
        name,
        f"Serves {title} to an ACP editor on standard input and output. Arguments after -- go to {title}.",
        example,
        f"[options] [-- {title} arguments]",
    )
    parser.add_argument("-v", "--version", action="version", version=f"v{VERSION}")
    parser.add_argument(LOGIN_FLAG, action="store_true", help=f"run {title} in this terminal, to sign in")
    parser.add_argument(
        "--command",
        metavar="PATH",
        default=parser.variable(package.variable, str, None),
        help=f"the {title} to run (default: {package.variable}, or PATH, or where it is usually installed)",
    )
    parser.add_argument(
        "--node", metavar="PATH", help="the Node to run it with (default: the first that is new enough)"
    )
    parser.add_argument(
        "--permission",
        type=word,
        choices=[mode.value for mode in Mode],
        default=Mode.FULL.value,
        help="the mode that threads start in; an editor can choose `full` only if this is (default: full)",
    )
    serving.add_session_flags(parser)
    return parser


def dialect_settings(
    parser: Parser, package: Package, argv: list[str], managed: frozenset[str], first: tuple[str, ...] = ()
) -> tuple[argparse.Namespace, PiConfig]:
    """Parse `argv`, and run the sign-in instead if that is what it asks for."""
    # An editor appends the login flag to the whole configured command, and so perhaps after the `--`.
    login = LOGIN_FLAG in argv
    options, rest = parser.parse_with_rest([each for each in argv if each != LOGIN_FLAG])
    arguments = (*first, *rest)
    for argument in arguments:
        if (flag := argument.partition("=")[0]) in managed:
            parser.error(f"{flag} cannot be passed to {package.title}: acptree chooses the mode and the session.")
    settings = PiConfig(package, options.command, options.node, arguments, serving.spared(options))
    settings = settings._replace(permission=Mode(options.permission))
    if login:
        sys.exit(sign_in(parser, settings))
    return options, settings


def sign_in(parser: Parser, settings: PiConfig) -> int:
    folder = settings.argument("--agent-dir")
    try:
        program = settings.program()
        # Ctrl-C belongs to the engine's own screen. A handler, unlike ignoring it, is not inherited.
        signal.signal(signal.SIGINT, lambda *_: None)
        command = [*program.argv, *(("--agent-dir", folder) if folder else ())]
        status = subprocess.call(command, env=program.environment(settings.machine))
    except (Failure, OSError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    return status if status >= 0 else 128 - status


def find_package(package: Package, machine: Machine) -> "Found":
    from acptree.cli.integrations.installed import Found

    program = PiConfig(package, machine.env.get(package.variable, "").strip() or None, machine=machine).program()
    why = {"chosen": f"{package.variable} names it", "PATH": "it is first on PATH"}
    runtime = program.node and f"Node {show_version(program.node.version)}, {program.node.path} ({program.node.source})"
    return Found(program.path, why.get(program.source, "it is where installers put it"), program.version, runtime)


def find(machine: Machine) -> "Found":
    return find_package(PI, machine)


def plan(argv: list[str]) -> serving.Plan:
    parser = dialect_parser(PI, "acptree pi -- --model anthropic/claude-sonnet-4-5")
    parser.add_argument(
        "--no-spare", action="store_true", help="never load pi's code ahead of time for the next thread"
    )
    parser.add_argument(
        "--mcp",
        action=argparse.BooleanOptionalAction,
        default=parser.variable("PI_ACP_ENABLE_MCP", boolean, False),
        help="start the editor's MCP servers and give pi their tools (default: PI_ACP_ENABLE_MCP, or no)",
    )
    options, settings = dialect_settings(parser, PI, argv, MANAGED_FLAGS)
    settings = settings._replace(
        rpc_timeout=parser.variable("PI_ACP_RPC_TIMEOUT_SECS", seconds, 0.0) or settings.rpc_timeout,
        embedded_context=parser.variable("PI_ACP_ENABLE_EMBEDDED_CONTEXT", boolean, True),
        mcp=options.mcp,
        version_check=parser.variable("PI_ACP_VERSION_CHECK", boolean, False),
    )

    def runtime() -> "Runtime":
        from acptree.runtimes.pi.runtime import PiRuntime

        return PiRuntime(settings, (*own_command(), "pi", *argv))

    return serving.Plan(parser, options, runtime, settings.held)


def run(argv: list[str]) -> int:
    return serving.serve(plan(argv))
