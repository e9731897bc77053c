"""The entry point. It imports one command and nothing else, since start-up time is felt."""

import gc
import os
import sys
from importlib import import_module

from acptree.protocol.identity import NAME, VERSION
from acptree.runtimes.interface.settings import BadSetting, suggestion
from acptree.runtimes.registry import ENGINES, spec_of

# Each is a module in `commands/` with `make_parser()` and `run(argv: list[str]) -> int`. Each engine is a command too.
GROUPS = {
    "Every day": {
        "run": "Send one prompt to an agent from a terminal or a script",
        "threads": "List, follow, steer and land your threads",
        "ps": "Show what each running adapter has under it",
    },
    "Setting up": {
        "setup": "Set an editor up to use the installed engines",
        "doctor": "Check the installed engines, and say how to fix what is wrong",
        "config": "Show each setting in force, and where it came from",
        "completion": "Print the script that completes commands in bash, zsh or fish",
    },
    "Started by an editor": {"agent": "Relay any other ACP agent under the same supervision"},
    "Other machines and other agents": {
        "serve": "Serve an engine, or any agent, over WebSocket",
        "connect": "Join an editor to a WebSocket server",
        "mcp": "Offer other ACP agents as tools, as an MCP server",
    },
    "Finding faults": {
        "trace": "Show a recorded trace as a timeline",
        "conform": "Judge any ACP agent against the specification",
    },
}
COMMANDS = {name: summary for group in GROUPS.values() for name, summary in group.items()}


def _groups() -> dict[str, dict[str, str]]:
    """Return every command by its job, the engines too."""
    engines = {name: spec_of(name).summary for name in ENGINES}
    return {title: (engines | group if "agent" in group else group) for title, group in GROUPS.items()}


def main(argv: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if argv is None else argv
    if len(arguments) == 2 and arguments[0] == "help":
        arguments = [arguments[1], "--help"]
    if sys.stdout is None:  # It was closed, as by `>&-`.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    try:
        sys.exit(_run(arguments))
    except BadSetting as error:
        print(f"{NAME} {arguments[0]}: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # Whoever read our output, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    finally:
        gc.freeze()  # Collecting all that was imported would only delay the exit, by 0.3 s with the MCP SDK.


def _run(argv: list[str]) -> int:
    if "_ARGCOMPLETE" in os.environ and not argv:
        from acptree.cli.commands import completion

        completion.answer({name: summary for group in _groups().values() for name, summary in group.items()})
    name = argv[0] if argv else None
    if name in ENGINES:
        from acptree.cli.commands import stdio

        return stdio.run(argv[0], argv[1:])
    if name in COMMANDS:
        return int(import_module(f"acptree.cli.commands.{name}").run(argv[1:]))
    return _overview(argv)


def _overview(argv: list[str]) -> int:
    """Print the list of commands, the version or a suggestion, for a command line that has no command."""
    if argv[:1] in (["--version"], ["-v"], ["-V"]):
        print(f"{NAME} {VERSION}")
        return 0
    if not argv or argv[0] in ("--help", "-h", "help"):
        listing = ""
        for title, group in _groups().items():
            listing += f"{title}:\n" + "".join(f"  {name:<12}{summary}\n" for name, summary in group.items()) + "\n"
        print(
            f"usage: {NAME} COMMAND [options]\n\n"
            "Runs coding agents for editors that speak the Agent Client Protocol (ACP).\n\n"
            f"{listing}"
            f'example:\n  {NAME} run {ENGINES[0]} "What does this project do?"\n\n'
            f"`{NAME} COMMAND --help` describes one command.",
            file=sys.stdout if argv else sys.stderr,
        )
        return 0 if argv else 2
    hint = suggestion(argv[0], [*ENGINES, *COMMANDS, "--help", "--version"]) or f" `{NAME} --help` lists the commands."
    print(f"{NAME}: there is no command {argv[0]!r}.{hint}", file=sys.stderr)
    return 2


def main_pi() -> None:
    main(["pi", *sys.argv[1:]])


def main_atomic() -> None:
    main(["atomic", *sys.argv[1:]])


def main_zcode() -> None:
    main(["zcode", *sys.argv[1:]])
