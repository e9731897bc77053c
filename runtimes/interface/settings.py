"""Settings. One definition gives each its flag, its variable and its key in the settings file."""

import argparse
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

# For each of these variables, its name in the tool that acptree replaces. Ours wins if both are set.
REPLACED = {
    "ACPTREE_SILENCE_LIMIT": "PI_ACP_SETTLE_TIMEOUT_SECS",
    "ACPTREE_PI_COMMAND": "PI_ACP_PI_COMMAND",
    "ACPTREE_PI_MCP": "PI_ACP_ENABLE_MCP",
    "ACPTREE_PI_EMBEDDED_CONTEXT": "PI_ACP_ENABLE_EMBEDDED_CONTEXT",
    "ACPTREE_PI_START_TIMEOUT": "PI_ACP_RPC_TIMEOUT_SECS",
    "ACPTREE_PI_VERSION_CHECK": "PI_ACP_VERSION_CHECK",
    "ACPTREE_ATOMIC_COMMAND": "ATOMIC_ACP_ATOMIC_COMMAND",
    "ACPTREE_ATOMIC_ARGS": "ATOMIC_ACP_ATOMIC_ARGS",
    "ACPTREE_ATOMIC_EMBEDDED_CONTEXT": "ATOMIC_ACP_ENABLE_EMBEDDED_CONTEXT",
    "ACPTREE_ATOMIC_START_TIMEOUT": "ATOMIC_ACP_START_TIMEOUT_SECS",
    "ACPTREE_ATOMIC_HEADLESS": "ATOMIC_ACP_HEADLESS",
    "ACPTREE_ATOMIC_WAIT_FOR_WORKFLOWS": "ATOMIC_ACP_WAIT_FOR_WORKFLOWS",
    "ACPTREE_ATOMIC_NOTES_FOLDER": "ATOMIC_ACP_DIR",
    "ACPTREE_ZCODE_NATIVE_ENTRY": "ZCODE_NATIVE_ENTRY",
    "ACPTREE_ZCODE_NODE": "ZCODE_NODE",
    "ACPTREE_ZCODE_MEMORY": "ZCODE_NATIVE_MEMORY",
    "ACPTREE_CLAUDE_COMMAND": "PI_ACP_CLAUDE_CMD",
    "ACPTREE_CLAUDE_DELEGATE_ARGS": "PI_ACP_CLAUDE_ARGS",
    "ACPTREE_CODEX_COMMAND": "PI_ACP_CODEX_CMD",
    "ACPTREE_CODEX_DELEGATE_ARGS": "PI_ACP_CODEX_ARGS",
    "ACPTREE_DELEGATES": "PI_ACP_EXTRA_AGENTS",
}
OFF = "off"  # takes back a setting that has no value by default
AT_START = "one acptree serves all of an editor's projects, and takes this up before any thread names its folder"
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def name_in_use(variable: str, env: Mapping[str, str]) -> str:
    """Return the name under which a variable is set, or else our own name for it."""
    theirs = REPLACED.get(variable)
    return theirs if theirs and env.get(theirs, "").strip() and not env.get(variable, "").strip() else variable


class BadSetting(Exception):
    """A setting that cannot be read or cannot hold. The message is for the user."""


class Given(NamedTuple):
    """A value that the user has given to a setting."""

    value: Any
    source: str  # "flag", "variable", "file", or "thread" for a stored thread's guard
    place: object  # as a string, it names the flag, the variable or the line


class Setting(NamedTuple):
    key: str
    action: argparse.Action
    read: Callable[[str], Any]
    default: Any
    variable: str | None
    adds_up: bool  # whether its values from all places count together
    is_guard: bool
    not_per_project: str | None  # why it cannot hold for each thread by its folder
    names_an_engine: bool  # whether a value can be right for one engine only

    @property
    def applies(self) -> bool:
        """Whether it does anything for this engine. A flag that does not is left out of the help."""
        return self.action.help != argparse.SUPPRESS

    def value_of(self, text: str) -> Any:
        return None if self.default is None and text.strip().lower() == OFF else self.read(text)


class Options(argparse.Namespace):
    """The values in force. `given` has, by key, those that the user has given and that count."""

    given: dict[str, list[Given]]

    def source(self, key: str) -> str:
        return self.given[key][-1].source if self.given.get(key) else "default"

    def where(self, key: str, value: object = None) -> str:
        """Return the start of a message about a setting, or about one of its values. A flag needs none."""
        given = [each for each in self.given.get(key, ()) if value in (None, each.value)]
        return f"{given[-1].place}: " if given and given[-1].source != "flag" else ""


class SettingsParser(argparse.ArgumentParser):
    env: Mapping[str, str] = os.environ
    prefix: str | None = None  # of the variables of the settings that are added from now on

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.settings: dict[str, Setting] = {}
        self._groups: dict[str, argparse._ArgumentGroup] = {}

    def add_argument(self, *names: str, **how: Any) -> argparse.Action:
        # The parser itself would make a formatter for each, and the imports for that would delay the engine's start.
        return (self._optionals if names[0].startswith("-") else self._positionals).add_argument(*names, **how)

    @property
    def flags(self) -> Mapping[str, argparse.Action]:
        return self._option_string_actions

    def group(self, title: str, description: str | None = None) -> "argparse._ArgumentGroup":
        """Return a section of the help, which the first call makes."""
        if title not in self._groups:
            self._groups[title] = self.add_argument_group(title, description)
        return self._groups[title]

    def setting(
        self,
        key: str,
        help: str,
        read: Callable[[str], Any] | None = None,
        metavar: str | None = None,
        default: Any = None,
        *,
        group: str | None = None,
        variable: str | None = None,
        adds_up: bool = False,
        is_guard: bool = False,
        not_per_project: str | None = None,
        names_an_engine: bool = False,
        action: type[argparse.Action] | None = None,
    ) -> None:
        """Add a setting. Without `read` it is a boolean, whose flag also has a form with `--no-`."""
        how: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if read:
            how = {
                "action": "append" if adds_up else action,
                "type": lambda text: self.settings[key].value_of(text),
                "metavar": metavar or "|".join(getattr(read, "choices", ())),
            }
        section = self.group(group) if group else self
        added = section.add_argument(f"--{key}", default=argparse.SUPPRESS, help=help, **how)
        variable = variable or (self.prefix and self.prefix + key.upper().replace("-", "_"))
        default = () if adds_up else default if read else bool(default)
        self.settings[key] = Setting(
            key, added, read or boolean, default, variable, adds_up, is_guard, not_per_project, names_an_engine
        )

    def variable(self, name: str, read: Callable[[str], T], default: T) -> T:
        """Return a variable's value, where blank counts as unset. A bad value stops start-up."""
        name = name_in_use(name, self.env)
        text = self.env.get(name, "").strip()
        try:
            return read(text) if text else default
        except argparse.ArgumentTypeError as error:
            self.error(f"{name}: {error}")

    def in_force(self, flags: argparse.Namespace, tables: Sequence[Mapping[str, list[Given]]]) -> Options:
        """Return the flags with every setting filled in. `tables` are from the settings file, the weakest first."""
        options = Options(**vars(flags), given={})
        for key, setting in self.settings.items():
            given = [each for table in tables for each in table.get(key, ())]
            given += self._from_variable(setting)
            if setting.action.dest in flags:
                value = getattr(flags, setting.action.dest)
                given += [Given(each, "flag", f"--{key}") for each in (value if setting.adds_up else [value])]
            if setting.adds_up:
                value = tuple(dict.fromkeys(each.value for each in given))
            else:
                given = given[-1:]
                value = given[0].value if given else setting.default
            options.given[key] = given
            setattr(options, setting.action.dest, value)
        return options

    def _from_variable(self, setting: Setting) -> list[Given]:
        def read(text: str) -> list[Given]:
            texts = string_list(text) if setting.adds_up and text.startswith("[") else [text]
            return [Given(setting.value_of(each), "variable", name) for each in texts]

        name = name_in_use(setting.variable or "", self.env)
        return self.variable(name, read, [])


def boolean(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise argparse.ArgumentTypeError(f"{text!r} is not one of 1/0, true/false, yes/no or on/off")
    return text.lower() in ("1", "true", "yes", "on")


def seconds(text: str) -> float:
    """Read a duration, which may be 0, and return it in seconds."""
    part = rf"(\d+(?:\.\d+)?) ?([{''.join(_SECONDS_IN)}]) ?"
    try:
        if re.fullmatch(f"(?:{part})+", word(text)):
            total = sum(float(number) * _SECONDS_IN[unit] for number, unit in re.findall(part, word(text)))
        else:
            total = float(text)
        if 0 <= total < float("inf"):
            return total
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, or a duration such as 90s, 15m or 2h")


def time_limit(text: str) -> float:
    if not seconds(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration above 0")
    return seconds(text)


def amount(text: str) -> float:
    """Read a finite number above 0."""
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def memory_size(text: str) -> int:
    """Read a size and return it in bytes. It needs a unit, since a bare number could mean any."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])(?:I?B)?", text.strip().upper())
    if not (found and float(found[1])):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M or 8G")
    power = "MGT".index(found[2]) + 2
    return int(float(found[1]) * 1024**power)


def word(text: str) -> str:
    """Read a word in any letter case."""
    return text.strip().lower()


class OneOf:
    """A reader of one of a few words."""

    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def __call__(self, text: str) -> str:
        if word(text) not in self.choices:
            hint = suggestion(text, self.choices)
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(self.choices)}.{hint}")
        return word(text)


def string_list(text: str) -> tuple[str, ...]:
    import json

    # The value is not repeated in the error, since it can hold an API key.
    try:
        words = json.loads(text)
    except (ValueError, RecursionError):
        words = None
    if isinstance(words, list) and all(isinstance(each, str) and "\0" not in each for each in words):
        return tuple(words)
    raise argparse.ArgumentTypeError('it must be a JSON array of strings without NUL, such as ["one", "two"]')


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return "".join(f" Did you mean {match}?" for match in get_close_matches(word.lower(), list(known), n=1))
