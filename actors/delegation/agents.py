"""The agents that work can be handed to, from the PI_ACP_* variables, and how each looks as a tool."""

import json
import re
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.trace.redact import keys_among
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.runtimes.interface.settings import suggestion

EXTRA = "PI_ACP_EXTRA_AGENTS"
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
        "Run `npm install --global @agentclientprotocol/claude-agent-acp`, or set PI_ACP_CLAUDE_CMD.",
        # With one of these set, Claude bills the API instead of the user's subscription.
        strip_env=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ),
    "CODEX": Entry(
        "codex",
        "Codex",
        _about("Codex"),
        ("codex-acp",),
        "Run `npm install --global @agentclientprotocol/codex-acp`, or set PI_ACP_CODEX_CMD.",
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


def _entry(name: str, settings: Any, built_in: Entry | None) -> Entry:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ArgumentTypeError(f"{name!r:.100} cannot name a tool. Use up to 64 letters, digits, _ and -.")
    for key in _read(_OBJECT, settings, name).keys() - SETTINGS:
        advice = suggestion(key, SETTINGS) or f" The settings are {', '.join(SETTINGS)}."
        raise ArgumentTypeError(f"{name}.{key} is not a setting.{advice}")
    given = {key: _read(SETTINGS[key], value, f"{name}.{key}") for key, value in settings.items()}
    base = built_in or Entry(name, name, _about(given.get("label", name)), (), f"Correct {name}.command in {EXTRA}.")
    entry = base._replace(
        commands=(given.pop("command"),) if "command" in given else base.commands,
        env={key: _read(str, text, f"{name}.env.{key}") for key, text in given.pop("env", {}).items()},
        strip_env=given.pop("stripEnv", base.strip_env),
        asking_mode=given.pop("askingMode", base.asking_mode),
        permissions=given.pop("permissions", base.permissions).strip().lower(),
        **given,
    )
    if not "".join(entry.commands).strip():
        raise ArgumentTypeError(f"{name}.command is missing.")
    if entry.permissions not in PERMISSIONS:
        raise ArgumentTypeError(f"{name}.permissions must be one of {', '.join(PERMISSIONS)}.")
    return entry


def read_depth(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10):
        raise ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def roster_in(env: Mapping[str, str]) -> dict[str, Entry]:
    """The agents that an environment sets up. Raises ArgumentTypeError."""

    def variable(name: str, read: Callable[[str], Any], default: Any) -> Any:
        text = env.get(name, "").strip()
        return read(text) if text else default

    return read_roster(variable)


def read_roster(variable: Callable[[str, Callable[[str], Any], Any], Any]) -> dict[str, Entry]:
    """The agents by tool name. An extra entry with a built-in name changes only the settings that it gives."""
    roster = {}
    for word, entry in BUILT_IN.items():
        commands = variable(f"PI_ACP_{word}_CMD", lambda text: (text,), entry.commands)
        args = variable(f"PI_ACP_{word}_ARGS", lambda text: _read(_STRINGS, _parsed(text), "the value"), entry.args)
        roster[entry.name] = entry._replace(commands=commands, args=args)

    def with_extra(text: str) -> dict[str, Entry]:
        listed = _read(_OBJECT, _parsed(text), "the value").items()
        return roster | {name: _entry(name, given, roster.get(name)) for name, given in listed}

    return dict(variable(EXTRA, with_extra, roster))
