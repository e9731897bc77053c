"""`acptree setup pi-extension`."""

import json
import os
from pathlib import Path

from acptree.actors.delegation.agents import Entry, roster_in
from acptree.cli.parser import Parser
from acptree.cli.setup import installed
from acptree.cli.setup.user_files import write_users_file
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import printable
from acptree.runtimes.pi_rpc.launch import DELEGATION_FILE, PiConfig

SOURCE = Path(__file__).with_name("delegation.mjs")
PLACEHOLDER = '["acptree", "mcp"]'
SIGNATURE = b"// Installed by `acptree setup pi-extension`"


def report(roster: dict[str, Entry]) -> None:
    print(f"From its next start, pi has the tools {', '.join(roster)}.")
    for name, entry in roster.items():
        try:
            entry.program(entry.environment(os.environ))
        except Failure as failure:
            print(printable(f"{name} cannot be used yet. {failure.message}"))


def set_up(parser: Parser, *, project: bool, remove: bool) -> int:
    """Install or remove the extension.

    It is copied, since a link into a package that has gone would keep pi from starting.
    """
    folder = (Path.cwd() / ".pi" if project else Path(PiConfig().agent_folder)) / "extensions"
    path = folder / DELEGATION_FILE
    roster = {} if remove else roster_in(os.environ)
    try:
        if path.exists() and SIGNATURE not in path.read_bytes():
            parser.exit(1, f"{parser.prog}: {path} is not acptree's, and was left as it is.\n")
        if remove:
            present = path.exists()
            path.unlink(missing_ok=True)
            print(f"Removed {path}." if present else f"There is no {path}.")
            return 0
        command = json.dumps([*installed.launcher(), "mcp"])
        write_users_file(path, SOURCE.read_text(encoding="utf-8").replace(PLACEHOLDER, command).encode())
    except OSError as error:
        parser.exit(1, f"{parser.prog}: {path} could not be changed: {error.strerror}.\n")
    print(f"Installed {path}.")
    report(roster)
    if project:
        print("pi loads it only if the project is trusted: type /trust there.")
    old = folder / "acp/index.ts"
    if old.exists():
        print(f"{old.parent} looks like pi-extension-acp. Remove it, or its tools are used instead of these.")
    return 0
