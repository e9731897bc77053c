"""The agents that work can be handed to, from the settings file and the variables, and how each looks as a tool."""

import json
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.trace.redact import keys_among
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.runtimes.interface.settings import BadSetting, name_in_use, suggestion

if TYPE_CHECKING:
    from acptree.runtimes.interface.settings_file import Line, SettingsFile

TABLE = "delegate"
EXTRA = "ACPTREE_DELEGATES"
DEPTH = "ACPTREE_DEPTH"
PERMISSIONS = ("ask", "allow", "reject")

_PARAMETERS = {
    "type": "object",
    "properties": {
        "prompt": {
            "type": "string",
            "description": "The task. The agent cannot see this conversation, so include all that it needs.",
        },
        "session": {
            "type": "string",
            "description": "The session of an earlier result of this tool, to continue it. Leave it out for a new one.",
        },
    },
    "required": ["prompt"],
}


class Entry(NamedTuple):
    name: str
    label: str
    description: str
    commands: tuple[str, ...]  # the first that is installed is used
    advice: str  # for when none is
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    strip_env: tuple[str, ...] = ()
    permissions: str = "ask"
    mode: str | None = None  # the agent's own session mode, if it is to be set
    asking_mode: str | None = None  # its mode in which it asks first, if acptree does not know the agent
    set_by: object = None  # the line or the variable that has last changed it

    def secrets(self) -> list[str]:
        """The keys in its settings, which the agent can repeat and the caller's model must not read."""
        return keys_among({"args": list(self.args), "env": dict(self.env)})

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        stripped = set(map(str.upper, self.strip_env))  # Windows ignores the case of a variable's name.
        return {name: value for name, value in {**inherited, **self.env}.items() if name.upper() not in stripped}

    def program(self, env: Mapping[str, str]) -> str:
        """Find the agent's program in its environment. Raises a Failure that says what to install."""
        for command in self.commands:
            program = chosen_program(command, Machine(env))
            if program:
                return program
        raise Failure("agentSpawn", f"{self.label} needs the program {' or '.join(self.commands)}. {self.advice}")

    def tool(self) -> dict[str, Any]:
        return {"name": self.name, "title": self.label, "description": self.description, "inputSchema": _PARAMETERS}


def _about(label: str) -> str:
    return f"Hand a task to {label}, another coding agent, which works in this project and returns its answer."


# By the word in their variables.
BUILT_IN = {
    "CLAUDE": Entry(
        "claude_code",
        "Claude Code",
        _about("Claude Code"),
        ("claude-code-acp", "claude-agent-acp"),
        "Run `npm install --global @agentclientprotocol/claude-agent-acp`, or set ACPTREE_CLAUDE_COMMAND.",
        # With one of these set, Claude bills the API instead of the user's subscription.
        strip_env=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ),
    "CODEX": Entry(
        "codex",
        "Codex",
        _about("Codex"),
        ("codex-acp",),
        "Run `npm install --global @agentclientprotocol/codex-acp`, or set ACPTREE_CODEX_COMMAND.",
    ),
}
_STRINGS = tuple[str, ...]
_OBJECT = dict[str, Any]
# The kind of each setting of an entry.
SETTINGS: dict[str, Any] = {"command": str, "args": _STRINGS, "label": str, "description": str}
SETTINGS |= {"env": _OBJECT, "stripEnv": _STRINGS, "permissions": str, "mode": str, "askingMode": str}

# No error repeats a value, since arguments and variables can hold keys.


def _parsed(text: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise ArgumentTypeError(f"not JSON at line {error.lineno}, column {error.colno}: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise ArgumentTypeError("it is nested too deeply, or has too long a number.") from None


def _read(kind: Any, value: Any, place: str) -> Any:
    # pi waits for `acptree mcp --list` as it starts, and most people have no settings to read.
    from acptree.protocol.structure import Misshapen, strict

    try:
        read = strict(kind, value, "")
    except Misshapen as error:
        wanted, _, path = str(error).partition("; ")[0].removeprefix("expected ").partition(" at ")
        item = f"item {int(path.strip('[]')) + 1} of " if path else ""
        raise ArgumentTypeError(f"{item}{place} must be {wanted.replace('an object', 'a JSON object')}.") from None
    if kind != _OBJECT and "\0" in "".join(read):
        raise ArgumentTypeError(f"{place} must not hold a NUL character.")
    return read


def _changed(entry: Entry, key: str, value: Any, place: str) -> Entry:
    """Return an entry with one of its settings given. `place` names that setting in an error."""
    value = _read(SETTINGS[key], value, place)
    match key:
        case "command":
            return entry._replace(commands=(value,))
        case "env":
            return entry._replace(env={name: _read(str, text, f"{place}.{name}") for name, text in value.items()})
        case "permissions" if value.strip().lower() not in PERMISSIONS:
            raise ArgumentTypeError(f"{place} must be one of {', '.join(PERMISSIONS)}.")
        case "permissions":
            return entry._replace(permissions=value.strip().lower())
    return entry._replace(**{_spelt(key, "_"): value})


def _spelt(key: str, joint: str) -> str:
    return re.sub("[A-Z]", lambda capital: joint + capital[0].lower(), key)


def _entry(
    name: str,
    settings: Any,
    earlier: Entry | None,
    keys: Mapping[str, str],
    about_key: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> Entry:
    """Return an entry with these settings. `keys` has each key of SETTINGS by its spelling there."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ArgumentTypeError(f"{name!r:.100} cannot name a tool. Use up to 64 letters, digits, _ and -.")
    entry = earlier or Entry(name, name, "", (), f"Correct the command of the delegate {name}.")
    for key, value in _read(_OBJECT, settings, name).items():
        with about_key(key):
            if key not in keys:
                advice = suggestion(key, keys) or f" The settings are {', '.join(keys)}."
                raise ArgumentTypeError(f"{name}.{key} is not a setting.{advice}")
            entry = _changed(entry, keys[key], value, f"{name}.{key}")
    if not "".join(entry.commands).strip():
        raise ArgumentTypeError(f"{name}.command is missing.")
    return entry._replace(description=entry.description or _about(entry.label))


def read_depth(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10):
        raise ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


@contextmanager
def _about_place(place: object) -> Iterator[None]:
    try:
        yield
    except ArgumentTypeError as error:
        raise BadSetting(f"{place}: {error}") from None


def roster_in_file(file: "SettingsFile | None") -> dict[str, Entry]:
    """The built-in agents and those of the settings file, by tool name. Raises BadSetting."""
    roster = {entry.name: entry for entry in BUILT_IN.values()}
    tables = file.data.get(TABLE) if file else None
    if file and isinstance(tables, dict):
        from acptree.runtimes.interface.settings_file import Line, require_fixed_program

        keys = {_spelt(key, "-"): key for key in SETTINGS}
        for name, table in tables.items():
            line = Line(file, (TABLE, name))
            if not isinstance(table, dict):
                raise line.fault(f"each delegate has a table of its own, as in [{TABLE}.NAME].")
            with _about_place(line):
                entry = _entry(name, table, roster.get(name), keys, partial(_about_key, line))
            if "command" in table:
                require_fixed_program(line.below("command"), table["command"])
            roster[name] = entry._replace(set_by=line)
    return roster


def _about_key(table: "Line", key: str) -> AbstractContextManager[None]:
    return _about_place(table.below(key))


def roster_in(env: Mapping[str, str]) -> dict[str, Entry]:
    """The agents by tool name. A variable changes only the settings that it gives. Raises BadSetting."""
    machine = Machine(env)
    file = None
    if machine.may_have_settings_file():
        from acptree.runtimes.interface.settings_file import SettingsFile

        file = SettingsFile(machine)
    roster = roster_in_file(file)
    for word, (name, *_) in BUILT_IN.items():
        for variable, key, read in (f"{word}_COMMAND", "command", str), (f"{word}_DELEGATE_ARGS", "args", _parsed):
            place = name_in_use(f"ACPTREE_{variable}", env)
            if machine.setting(place):
                with _about_place(place):
                    changed = _changed(roster[name], key, read(machine.setting(place)), "the value")
                roster[name] = changed._replace(set_by=place)
    place = name_in_use(EXTRA, env)
    text = machine.setting(place)
    with _about_place(place):
        for name, given in _read(_OBJECT, _parsed(text), "the value").items() if text else ():
            entry = _entry(name, given, roster.get(name), {key: key for key in SETTINGS})
            roster[name] = entry._replace(set_by=place)
    return roster
