"""What the specs of pi and of its forks have in common."""

import signal
import subprocess
from collections.abc import Callable
from functools import partial

from acptree.protocol.identity import LOGIN_FLAG, NAME, VERSION
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.npm import Package
from acptree.runtimes.discovery.npm_flags import add_place_flags, find_install, place_variables
from acptree.runtimes.interface.guards import Asks, Cost, Guards, Sandboxing
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.settings import AT_START, SettingsParser, seconds, string_list
from acptree.runtimes.interface.spec import EngineSpec, Finder, Invocation, OtherCommand, Place, Serving, add_permission
from acptree.runtimes.pi_rpc.launch import PiConfig


def shared_spec(
    package: Package,
    add_flags: Callable[[SettingsParser], None],
    configure: Callable[[Invocation], Serving | OtherCommand],
) -> EngineSpec:
    command = f"{NAME} {package.command}"
    title = package.title
    finder = Finder(
        partial(find_install, package),
        Place("--command", "--node"),
        place_variables(package),
        f"{command} {LOGIN_FLAG}",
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
    about = f"a JSON array of arguments for {title}, which go before those after --"
    parser.setting("args", about, string_list, "JSON", (), not_per_project=AT_START, names_an_engine=True)
    about = f"the limit for {title}'s start and each control request (default: 30s)"
    parser.setting("start-timeout", about, seconds, "TIME", PiConfig().rpc_timeout, not_per_project=AT_START)
    about = "let the editor put the text of files and selections into a prompt (default: yes)"
    parser.setting("embedded-context", about, default=True, not_per_project=AT_START)
    about = "the mode that threads start in; an editor can choose `full` only if this is (default: full)"
    add_permission(parser, about, Mode.FULL)


def shared_config(call: Invocation, package: Package, managed: frozenset[str]) -> PiConfig:
    options = call.options
    arguments = (*options.args, *(each for each in call.rest if each != LOGIN_FLAG))
    for argument in arguments:
        flag = argument.partition("=")[0]
        if flag in managed:
            where = options.where("args") if argument in options.args else ""
            why = "acptree chooses the mode and the session"
            call.parser.error(f"{where}{flag} cannot be passed to {package.title}: {why}.")
    config = PiConfig(package, options.command, options.node, arguments, call.keep, machine=call.machine)
    timeout = options.start_timeout or config.rpc_timeout
    return config._replace(rpc_timeout=timeout, embedded_context=options.embedded_context)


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
