"""The tables of the settings file: which keys each takes, and which tables hold for a folder."""

import argparse
import json
import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.settings import Given, Setting, SettingsParser, boolean, string_list, suggestion
from acptree.runtimes.interface.settings_file import Line, SettingsFile, is_relative, require_fixed_program
from acptree.runtimes.registry import ENGINES

# The commands that have a table. Those that start an engine also take its keys there.
COMMANDS = ("run", "serve", "mcp", "connect")
WITH_AN_ENGINE = ("run", "serve")
PROJECT = "project"
DELEGATE = "delegate"


class Table(NamedTuple):
    project: str | None  # its folder, as the user has spelt it but for a leading ~
    owner: str | None  # the engine or the command that it is for
    values: dict[str, list[Given]]
    line: Line


class Tables:
    """The whole file, checked. `parser_of` gives the parser of an engine or a command, which defines its keys."""

    def __init__(self, machine: Machine, parser_of: Callable[[str], SettingsParser]) -> None:
        self._machine = machine
        self._parser_of = parser_of
        self._parsers: dict[str, SettingsParser] = {}
        file = SettingsFile(machine)
        self.all = list(self._read(file.data, Line(file, ()), None, None))

    def in_force(self, engine: str | None, command: str | None, folder: str | None) -> list[dict[str, list[Given]]]:
        """Return the values of the tables that hold, the weakest first."""
        owners = [None, engine, command]
        places = _places(folder) if folder and any(table.project for table in self.all) else []
        ranked = []
        for table in self.all:
            depth = _depth(table.project, places) if table.project else 0
            if depth is not None and table.owner in owners:
                ranked.append((depth, owners.index(table.owner), table.values))
        return [values for *_, values in sorted(ranked, key=lambda each: each[:2])]

    def _read(self, data: dict[str, Any], line: Line, project: str | None, owner: str | None) -> Iterator[Table]:
        values: dict[str, list[Given]] = {}
        yield Table(project, owner, values, line)
        for key, value in data.items():
            below = line.below(key)
            if not isinstance(value, dict):
                setting = self._setting(below, project, owner)
                values[setting.key] = [Given(each, "file", below) for each in _values(setting, value, below)]
            elif key in (*ENGINES, *COMMANDS) and owner is None:
                yield from self._read(value, below, project, key)
            elif below.keys == (PROJECT,):
                for path, table in value.items():
                    place = below.below(path)
                    yield from self._read(table, place, self._folder(path, table, place), None)
            elif below.keys == (DELEGATE,):
                from acptree.actors.delegation.agents import roster_in_file

                roster_in_file(line.file)
            else:
                raise below.fault(_no_such_table(key, project, owner))

    def _folder(self, path: str, table: object, line: Line) -> str:
        if is_relative(path) or not isinstance(table, dict) or "\0" in path:
            raise line.fault('a project is named by its absolute path, as in [project."~/shop"].')
        folder = self._machine.expand(path)
        if "*" in path and not os.path.isdir(folder):
            raise line.fault("a project's path takes no wildcard. A folder's table holds for all that is below it.")
        return folder

    def _parser(self, name: str) -> SettingsParser:
        if name not in self._parsers:
            self._parsers[name] = self._parser_of(name)
        return self._parsers[name]

    def _setting(self, line: Line, project: str | None, owner: str | None) -> Setting:
        """Return the setting that a key names, if it may stand in this table."""
        key = line.keys[-1]
        owners = ENGINES if owner is None else (owner, *ENGINES) if owner in WITH_AN_ENGINE else (owner,)
        setting = next(filter(None, (_named(self._parser(name), key) for name in owners)), None)
        if setting is None:
            raise line.fault(self._no_such_key(key, owner, owners))
        if project and setting.not_per_project:
            where = "an engine's table" if setting.names_an_engine else f"[{owner}]" if owner else "the top of the file"
            raise line.fault(f"{key} cannot be set for one project: {setting.not_per_project}. Move it to {where}.")
        if setting.names_an_engine and owner not in ENGINES:
            raise line.fault(f"{key} differs for each engine, so it goes in a table such as [{self._home_of(key)}].")
        if owner in ENGINES and not (setting.applies or setting.is_guard):
            raise line.fault(f"{key} does nothing for {owner}.")
        return setting

    def _home_of(self, key: str) -> str | None:
        return next((name for name in (*ENGINES, *COMMANDS) if _named(self._parser(name), key)), None)

    def _no_such_key(self, key: str, owner: str | None, owners: tuple[str, ...]) -> str:
        home = self._home_of(key)
        if home:
            return f"{key} is no setting of {owner or 'an engine'}. It goes in a table such as [{home}]."
        if key in (*ENGINES, *COMMANDS, PROJECT, DELEGATE):
            return f"{key} names a table, and cannot have a value."
        if any(f"--{key}" in self._parser(name).flags for name in (*owners, *COMMANDS)):
            return f"{key} is no setting, since --{key} is about one command line only."
        known = {each for name in owners for each in self._parser(name).settings}
        return f"there is no setting {key!r}.{suggestion(key, sorted(known)) or ' `acptree config` lists them.'}"


def _named(parser: SettingsParser, key: str) -> Setting | None:
    return next((each for each in parser.settings.values() if f"--{key}" in each.action.option_strings), None)


def _no_such_table(key: str, project: str | None, owner: str | None) -> str:
    if owner:
        return f'[{owner}] holds no table. One for {owner} in a project is [project."PATH".{owner}].'
    if key == DELEGATE:
        return "a delegate cannot be set for one project: the list of tools is made before a thread names its folder."
    known = (*ENGINES, *COMMANDS, *(() if project else (PROJECT, DELEGATE)))
    return f"there is no table [{key}].{suggestion(key, known)} The tables are {', '.join(known)}."


def _values(setting: Setting, value: object, line: Line) -> list[Any]:
    key = line.keys[-1]
    try:
        if setting.adds_up and isinstance(value, list):
            return [_value(setting, each, line) for each in value]
        read = _value(setting, value, line)
    except argparse.ArgumentTypeError as error:
        raise line.fault(f"{key}: {error}") from None
    return [read if key == setting.key else not read]


def _value(setting: Setting, value: object, line: Line) -> Any:
    """Read a value as its flag would be read."""
    if setting.read is string_list:
        return string_list(json.dumps(value, default=lambda _: None))
    if value is False and setting.default is None:
        return None
    if isinstance(value, list | dict):
        raise argparse.ArgumentTypeError("it takes one value, and no list")
    if isinstance(value, bool) and setting.read is not boolean:
        raise argparse.ArgumentTypeError(f"it takes {setting.action.metavar}, and not true or false")
    text = str(value)
    if not text.strip() or "\0" in text:
        raise argparse.ArgumentTypeError("it is empty, or holds a NUL character")
    # Text that is copied from a page can have these.
    if "\xa0" in text and setting.action.metavar == "COMMAND":
        raise argparse.ArgumentTypeError("it holds a non-breaking space. Type a plain one in its place")
    read = setting.value_of(text)
    if read is not None:
        _require_fixed_path(setting, text, line)
    return read


def _require_fixed_path(setting: Setting, text: str, line: Line) -> None:
    """Refuse a path that would start in whichever project is open, since nothing is to be taken from there."""
    if setting.key == "notify":
        try:
            require_fixed_program(line, shlex.split(text, posix=os.name == "posix")[0].strip('"'))
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"it is not a command line: {error}") from None
    elif setting.action.metavar == "PATH":
        require_fixed_program(line, text)
    elif setting.action.metavar in ("DIR", "FILE") and is_relative(text):
        raise argparse.ArgumentTypeError(f"{text} is a relative path. Give an absolute one, or one that begins with ~")


def _places(folder: str) -> list[PurePath]:
    """Return the names of a thread's folder. A job in one of our worktrees stands where its project does."""
    from acptree.state.worktrees import project_of

    project = project_of(folder)
    return [PurePath(os.path.abspath(project)), PurePath(os.path.realpath(project))]


def _depth(project: str, places: list[PurePath]) -> int | None:
    """Return how deep a project's folder lies, if it holds one of these places."""
    for place in places:
        for above in (place, *place.parents):
            if _is_same(project, str(above)):
                return len(PurePath(os.path.realpath(project)).parts)
    return None


def _is_same(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return one == other
