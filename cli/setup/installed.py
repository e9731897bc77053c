"""What is installed here: the engines, acptree's own executable, and Zed's settings."""

import argparse
import io
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from acptree.cli.parser import own_command
from acptree.cli.settings.finders import finders
from acptree.cli.setup import jsonc, places
from acptree.protocol.identity import NAME
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.runtimes.interface.spec import Finder, Found, Place


def find_engine(finder: Finder, machine: Machine, choice: Place) -> Found | Failure:
    try:
        return finder.find(machine, choice)
    except Failure as failure:
        return failure


def print_in_utf8() -> None:
    """Make the standard streams UTF-8.

    Paths and names are pasted into files that are UTF-8, and must not stop a command under another locale.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def engine_name(text: str) -> str:
    if text.lower() not in finders():
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(finders())}")
    return text.lower()


def launcher() -> tuple[str, ...]:
    """Return how an editor should start acptree. A link such as pipx's is kept, since it survives a reinstall."""
    script = os.path.abspath(sys.argv[0])
    for path in (script, f"{script}.exe"):
        if Path(path).stem.lower() == NAME and os.path.isfile(path):
            return (path,)
    return own_command()


def command_for(engine: str, shell: Machine) -> tuple[str, ...]:
    """Return how an editor starts the engine that this shell finds."""
    finder = finders()[engine]
    return (*launcher(), engine, *places.flags(finder, places.choose(finder, shell, {}, Place()) or Place()))


def zed_settings(machine: Machine) -> Path:
    if machine.platform == "win32":
        return Path(machine.env.get("APPDATA") or f"{machine.home}/AppData/Roaming", "Zed", "settings.json")
    # On macOS Zed uses ~/.config whatever XDG_CONFIG_HOME says.
    config = machine.platform != "darwin" and machine.env.get("XDG_CONFIG_HOME")
    return Path(config or f"{machine.home}/.config", "zed", "settings.json")


def read_settings(path: Path) -> str:
    """Return the exact text of a settings file, or none if it is missing. Raises jsonc.Unreadable."""
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError as error:
        raise jsonc.Unreadable(f"it is not UTF-8 (at byte {error.start})") from None
    except OSError as error:
        raise jsonc.Unreadable(error.strerror) from None


class Entry(NamedTuple):
    """One of Zed's agents that is acptree. `start` is the part of its command line before the engine's name."""

    name: str
    engine: str
    start: tuple[str, ...]
    command: tuple[str, ...]
    env: dict[str, str]

    @property
    def arguments(self) -> tuple[str, ...]:
        """Return the entry's arguments that follow the engine's name."""
        rest = self.command[len(self.start) :]
        return rest[1:] if rest[:1] == (self.engine,) else rest

    @property
    def finder(self) -> Finder:
        return finders()[self.engine]

    def finds_acptree(self, shell: Machine) -> bool:
        return os.path.isabs(self.command[0]) and chosen_program(self.command[0], shell) is not None

    def missing_engine(self, shell: Machine) -> Failure | None:
        """Return why an editor that is started from the desktop would not find this entry's engine."""
        choice, _ = places.take_choice(self.finder, self.arguments)
        found = find_engine(self.finder, places.desktop(self.finder, shell, self.env), choice)
        return found if isinstance(found, Failure) else None

    def better_arguments(self, shell: Machine) -> tuple[str, ...] | None:
        """Return arguments with which an editor would find this entry's engine, if there are any."""
        given, others = places.take_choice(self.finder, self.arguments)
        choice = places.choose(self.finder, shell, self.env, given)
        return None if choice is None else (*places.flags(self.finder, choice), *others)


def our_entries(text: str) -> tuple[list[Entry], set[str]]:
    """Return the entries in Zed's settings that start acptree, and the names of all entries."""
    root = jsonc.parse(text)
    match root.value if root else None:
        case {"agent_servers": dict(servers)}:
            entries = (_entry(name, server) for name, server in servers.items())
            return [entry for entry in entries if entry], set(servers)
    return [], set()


def _entry(name: str, server: Any) -> Entry | None:
    if not (isinstance(server, dict) and isinstance(server.get("command"), str)):
        return None
    arguments = server.get("args")
    env = server.get("env")
    command = (server["command"], *map(str, arguments if isinstance(arguments, list) else ()))
    variables = {key: str(value) for key, value in env.items()} if isinstance(env, dict) else {}
    program = Path(command[0].replace("\\", "/")).stem.lower()
    if program.removeprefix(f"{NAME}-") in finders() and program.startswith(NAME):
        return Entry(name, program.removeprefix(f"{NAME}-"), command[:1], command, variables)
    size = 1 if program == NAME else command.index("acptree.cli") + 1 if "acptree.cli" in command else 0
    if size and command[size:] and command[size] in finders():
        return Entry(name, command[size], command[:size], command, variables)
    return None
