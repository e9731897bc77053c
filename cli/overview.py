"""`acptree` with no command: the list of commands, the version, or a suggestion."""

import sys

from acptree.cli.main import COMMANDS
from acptree.protocol.identity import NAME, VERSION


def run(argv: list[str]) -> int:
    if argv[:1] in (["--version"], ["-v"], ["-V"]):
        print(f"{NAME} {VERSION}")
        return 0
    if not argv or argv[0] in ("--help", "-h", "help"):
        rows = "".join(f"  {name:<9}{summary}\n" for name, (_, summary) in COMMANDS.items())
        print(
            f"usage: {NAME} COMMAND [options]\n\n"
            "Runs coding agents for editors that speak the Agent Client Protocol (ACP).\n\n"
            f"commands:\n{rows}\n"
            f'example:\n  {NAME} run pi "What does this project do?"\n\n'
            f"`{NAME} COMMAND --help` describes one command.",
            file=sys.stdout if argv else sys.stderr,
        )
        return 0 if argv else 2
    from acptree.cli.parser import suggestion

    hint = suggestion(argv[0], [*COMMANDS, "--help", "--version"]) or f" `{NAME} --help` lists the commands."
    print(f"{NAME}: there is no command {argv[0]!r}.{hint}", file=sys.stderr)
    return 2
