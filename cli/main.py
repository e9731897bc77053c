"""The entry point. It imports one command and nothing else, since start-up time is felt."""

import gc
import os
import sys
from importlib import import_module

from acptree.protocol.identity import NAME, VERSION
from acptree.runtimes.interface.settings import suggestion
from acptree.runtimes.registry import ENGINES, spec_of

# Each is a module in `commands/` with `run(argv: list[str]) -> int`. Each engine is a command too.
COMMANDS = {
    "agent": "Relay any other ACP agent under the same supervision",
    "serve": "Serve an engine, or any agent, over WebSocket",
    "connect": "Join an editor to a WebSocket server",
    "run": "Send one prompt to an agent from a terminal or a script",
    "mcp": "Offer other ACP agents as tools, as an MCP server",
    "setup": "Set an editor up to use the installed engines",
    "doctor": "Check the installed engines, and say how to fix what is wrong",
    "threads": "List, follow and steer the threads of every running adapter",
    "ps": "Show what each running adapter has under it",
    "trace": "Show a recorded trace as a timeline",
    "conform": "Judge any ACP agent against the specification",
}


def main(argv: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if argv is None else argv
    if len(arguments) == 2 and arguments[0] == "help":
        arguments = [arguments[1], "--help"]
    if sys.stdout is None:  # It was closed, as by `>&-`.
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    try:
        sys.exit(_run(arguments))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # Whoever read our output, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    finally:
        gc.freeze()  # Collecting all that was imported would only delay the exit, by 0.3 s with the MCP SDK.


def _run(argv: list[str]) -> int:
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
        summaries = {name: spec_of(name).summary for name in ENGINES} | COMMANDS
        rows = "".join(f"  {name:<9}{summary}\n" for name, summary in summaries.items())
        print(
            f"usage: {NAME} COMMAND [options]\n\n"
            "Runs coding agents for editors that speak the Agent Client Protocol (ACP).\n\n"
            f"commands:\n{rows}\n"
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
