"""The entry point. It imports one command and nothing else, since start-up time is felt."""

import gc
import os
import sys

# Each command is a module with `run(argv: list[str]) -> int`.
COMMANDS = {
    "pi": ("pi", "Serve pi to an editor on standard input and output"),
    "atomic": ("atomic", "Serve Atomic to an editor on standard input and output"),
    "zcode": ("zcode", "Serve ZCode to an editor, or report on its install and account"),
    "agent": ("agent", "Relay any other ACP agent under the same supervision"),
    "serve": ("serve", "Serve an engine, or any agent, over WebSocket"),
    "connect": ("connect", "Join an editor to a WebSocket server"),
    "run": ("run", "Send one prompt to an agent from a terminal or a script"),
    "mcp": ("mcp", "Offer other ACP agents as tools, as an MCP server"),
    "setup": ("setup", "Set an editor up to use the installed engines"),
    "doctor": ("doctor", "Check each engine, and say how to fix what is wrong"),
    "ps": ("ps", "Show what each running adapter has under it"),
    "trace": ("trace", "Show a recorded trace as a timeline"),
    "conform": ("conform", "Judge any ACP agent against the specification"),
}
ENGINES = ("pi", "atomic", "zcode")


def main(argv: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if argv is None else argv
    if len(arguments) == 2 and arguments[0] == "help":
        arguments = [arguments[1], "--help"]
    if arguments and arguments[0] in COMMANDS:
        module = __import__(f"acptree.cli.commands.{COMMANDS[arguments[0]][0]}", fromlist=["run"])
        try:
            sys.exit(module.run(arguments[1:]))
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:
            # Whoever read our output, such as `head`, has had enough. Python would complain again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        finally:
            gc.freeze()  # Collecting all that was imported would only delay the exit, by 0.3 s with the MCP SDK.
    from acptree.cli.overview import run

    sys.exit(run(arguments))


def main_pi() -> None:
    main(["pi", *sys.argv[1:]])


def main_atomic() -> None:
    main(["atomic", *sys.argv[1:]])


def main_zcode() -> None:
    main(["zcode", *sys.argv[1:]])
