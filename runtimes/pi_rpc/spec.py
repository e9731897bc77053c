"""What the specs of pi and of its forks have in common."""

import signal
import subprocess
from collections.abc import Callable
from functools import partial

from acptree.protocol.identity import LOGIN_FLAG, NAME, VERSION
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.npm import Package
from acptree.runtimes.discovery.npm_flags import add_place_flags, find_install
from acptree.runtimes.interface.guards import Asks, Cost, Guards, Sandboxing
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.settings import SettingsParser, word
from acptree.runtimes.interface.spec import EngineSpec, Finder, Invocation, OtherCommand, Place, Serving
from acptree.runtimes.pi_rpc.launch import PiConfig


def shared_spec(
    package: Package,
    add_flags: Callable[[SettingsParser], None],
    configure: Callable[[Invocation], Serving | OtherCommand],
) -> EngineSpec:
    command = f"{NAME} {package.command}"
    title = package.title
    finder = Finder(
        partial(find_install, package), Place("--command", "--node"), Place(package.variable), f"{command} {LOGIN_FLAG}"
    )
    return EngineSpec(
        title,
        summary=f"Serve {title} to an editor on standard input and output",
        description=f"Serves {title} to an ACP editor on standard input and output. Arguments after -- go to {title}.",
        usage=f"[options] [-- {title} arguments]",
        example=f"{command} -- --model anthropic/claude-sonnet-4-5",
        add_flags=add_flags,
        configure=configure,
        guards=Guards(Asks.EVERY_CALL, Cost.EACH_STEP, Sandboxing.OURS),
        finder=finder,
    )


def add_shared_flags(parser: SettingsParser, package: Package) -> None:
    title = package.title
    parser.add_argument("-v", "--version", action="version", version=f"v{VERSION}")
    parser.add_argument(LOGIN_FLAG, dest="login", action="store_true", help=f"run {title} in this terminal, to sign in")
    add_place_flags(parser, package)
    parser.add_argument(
        "--permission",
        type=word,
        choices=[mode.value for mode in Mode],
        default=Mode.FULL.value,
        help="the mode that threads start in; an editor can choose `full` only if this is (default: full)",
    )


def shared_config(call: Invocation, package: Package, managed: frozenset[str], first: tuple[str, ...] = ()) -> PiConfig:
    options = call.options
    arguments = (*first, *(each for each in call.rest if each != LOGIN_FLAG))
    for argument in arguments:
        flag = argument.partition("=")[0]
        if flag in managed:
            call.parser.error(f"{flag} cannot be passed to {package.title}: acptree chooses the mode and the session.")
    config = PiConfig(package, options.command, options.node, arguments, call.keep, machine=call.machine)
    return config._replace(permission=Mode(options.permission))


def sign_in(call: Invocation, config: PiConfig) -> OtherCommand | None:
    """Return the sign-in, if that is what the command line asks for."""
    # An editor appends the flag to the whole configured command, and so perhaps after the `--`.
    if call.options.login or LOGIN_FLAG in call.rest:
        return OtherCommand(LOGIN_FLAG, partial(_run_in_terminal, call.parser, config))
    return None


def _run_in_terminal(parser: SettingsParser, config: PiConfig) -> int:
    folder = config.argument("--agent-dir")
    try:
        program = config.program()
        # Ctrl-C belongs to the engine's own screen. A handler, unlike ignoring it, is not inherited.
        signal.signal(signal.SIGINT, lambda *_: None)
        command = [*program.argv, *(("--agent-dir", folder) if folder else ())]
        status = subprocess.call(command, env=program.environment(config.machine))
    except (Failure, OSError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    return status if status >= 0 else 128 - status
