"""The agents to delegate to, from the PI_ACP_* variables."""

import json
import re
from argparse import ArgumentTypeError
from typing import Any

from acptree.actors.delegation.agents import PERMISSIONS, Entry
from acptree.cli.parser import Parser
from acptree.runtimes.settings import suggestion

EXTRA = "PI_ACP_EXTRA_AGENTS"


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
KEYS = ("command", "args", "label", "description", "env", "stripEnv", "permissions", "mode")

# No error repeats a value, since arguments and variables can hold keys.


def _parsed(text: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise ArgumentTypeError(f"not JSON at line {error.lineno}, column {error.colno}: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise ArgumentTypeError("it is nested too deeply, or has too long a number.") from None


def _string(value: Any, place: str) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ArgumentTypeError(f"{place} must be a string without NUL.")
    return value


def _strings(value: Any, place: str) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ArgumentTypeError(f'{place} must be an array of strings, such as ["--model", "sonnet"].')
    return tuple(_string(each, f"item {number} of {place}") for number, each in enumerate(value, 1))


def _object(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ArgumentTypeError(f"{place} must be a JSON object.")
    return value


def _entry(name: str, given: dict[str, Any], built_in: Entry | None) -> Entry:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ArgumentTypeError(f"{name!r:.100} cannot name a tool. Use up to 64 letters, digits, _ and -.")
    label = _string(given.get("label", name), f"{name}.label")
    entry = built_in or Entry(name, label, _about(label), (), f"Correct {name}.command in {EXTRA}.")
    for key, value in given.items():
        place = f"{name}.{key}"
        match key:
            case "command":
                entry = entry._replace(commands=(_string(value, place),))
            case "args":
                entry = entry._replace(args=_strings(value, place))
            case "label":
                entry = entry._replace(label=label)
            case "description":
                entry = entry._replace(description=_string(value, place))
            case "env":
                env = {each: _string(text, f"{place}.{each}") for each, text in _object(value, place).items()}
                entry = entry._replace(env=env)
            case "stripEnv":
                entry = entry._replace(strip_env=_strings(value, place))
            case "permissions":
                entry = entry._replace(permissions=_string(value, place).strip().lower())
            case "mode":
                entry = entry._replace(mode=_string(value, place))
            case _:
                advice = suggestion(key, KEYS) or f" The settings are {', '.join(KEYS)}."
                raise ArgumentTypeError(f"{place} is not a setting.{advice}")
    if not "".join(entry.commands).strip():
        raise ArgumentTypeError(f"{name}.command is missing.")
    if entry.permissions not in PERMISSIONS:
        raise ArgumentTypeError(f"{name}.permissions must be one of {', '.join(PERMISSIONS)}.")
    return entry


def read_roster(parser: Parser) -> dict[str, Entry]:
    """By tool name. An extra entry with a built-in name changes only the settings that it gives."""
    roster = {}
    for word, entry in BUILT_IN.items():
        commands = parser.variable(f"PI_ACP_{word}_CMD", lambda text: (text,), entry.commands)
        args = parser.variable(f"PI_ACP_{word}_ARGS", lambda text: _strings(_parsed(text), "the value"), entry.args)
        roster[entry.name] = entry._replace(commands=commands, args=args)

    def with_extra(text: str) -> dict[str, Entry]:
        listed = _object(_parsed(text), "the value").items()
        return roster | {name: _entry(name, _object(given, name), roster.get(name)) for name, given in listed}

    return parser.variable(EXTRA, with_extra, roster)
