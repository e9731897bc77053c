"""`acptree config`."""

import argparse
import json
import os
import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from acptree.actors.delegation import agents
from acptree.cli import flags
from acptree.cli.listing import one_line, short_path
from acptree.cli.parser import Parser
from acptree.cli.settings.tables import COMMANDS, WITH_AN_ENGINE
from acptree.cli.setup.installed import print_in_utf8
from acptree.protocol.trace.redact import keys_among, without
from acptree.runtimes.interface import settings
from acptree.runtimes.interface.guards import Cost
from acptree.runtimes.interface.settings import BadSetting, Given, OneOf, Options, Setting
from acptree.runtimes.interface.settings_file import Line
from acptree.runtimes.interface.spec import add_permission
from acptree.runtimes.registry import ENGINES, spec_of

DESCRIPTION = """Prints each setting that is in force in this folder, by its key, and where it came from.
With an ENGINE it takes that engine's flags too, and fails if a guard could not hold for it."""
WIDEST_VALUE = 32


class Row(NamedTuple):
    key: str
    value: Any  # as JSON has it: a time in seconds, and a size in bytes
    shown: str  # as the settings file would have it
    given: Given | None


def make_parser() -> Parser:
    parser = Parser("config", DESCRIPTION, "acptree config pi", "[ENGINE] [options]")
    add = parser.add_argument
    add("engine", nargs="?", type=OneOf(*ENGINES), metavar="ENGINE", help="show what holds for this one")
    add("--cwd", metavar="DIR", default=".", help="the project (default: this folder)")
    add("--json", action="store_true", help="print one JSON object")
    return parser


def _shown(setting: Setting, value: Any) -> str:
    units = {}
    if setting.read in (settings.seconds, settings.time_limit):
        units = {"h": 3600, "m": 60, "s": 1}
    elif setting.read is settings.memory_size:
        units = {"G": 2**30, "M": 2**20}
    if value and units:
        unit = next((unit for unit, size in units.items() if not value % size), [*units][-1])
        return f'"{value / units[unit]:g}{unit}"'
    if value is None:
        return "not set"
    return f"{value:g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _keys_in(words: list[str]) -> list[str]:
    # curl and its like take a password after the user's name.
    return [*keys_among(words), *re.findall(r"(?:^| )(?:-[uU] ?|--(?:proxy-)?user[ =])[^ :]*:(\S+)", " ".join(words))]


def _without_keys(command: str) -> str:
    try:
        words = shlex.split(command)
    except ValueError:
        words = []
    keys = _keys_in(words) + _keys_in(command.split())
    return without(sorted(keys, key=len, reverse=True), command)


def _rows(parser: Parser, options: Options) -> Iterator[Row]:
    for key, setting in sorted(parser.settings.items()):
        given = options.given[key]
        if not (setting.applies or (setting.is_guard and given)):
            continue
        if not given:
            yield Row(key, setting.default, _shown(setting, setting.default), None)
        for each in given:
            value: Any = [str(each.value)] if setting.adds_up else each.value
            if setting.read is settings.string_list:
                value = [without(_keys_in(list(value)), word) for word in value]
            elif setting.action.metavar == "COMMAND" and value:
                value = _without_keys(value)
            yield Row(key, value, _shown(setting, value), each)


def _for_every_engine(folder: str) -> Iterator[Row]:
    """Yield what all engines share, and then whatever is set for one engine or one command alone."""
    shared = Parser("config", "", "")
    add_permission(shared, "")
    flags.add_session_flags(shared)
    common = list(_rows(shared, flags.in_force(shared, argparse.Namespace(), folder=folder)))
    yield from common
    of_engines = {
        key: setting._replace(variable=None)
        for name in ENGINES
        for key, setting in flags.parser_of(name).settings.items()
        if key not in shared.settings
    }
    for name in (*ENGINES, *COMMANDS):
        parser = flags.parser_of(name)
        if name in WITH_AN_ENGINE:
            parser.settings = of_engines | shared.settings | parser.settings
        seen = {(row.key, str(row.given.place)) for row in common if row.given}
        for row in _rows(parser, flags.in_force(parser, argparse.Namespace(), engine=name, folder=folder)):
            if row.given and (row.key, str(row.given.place)) not in seen:
                yield row._replace(key=f"{name}.{row.key}")


def _delegates() -> Iterator[Row]:
    """Yield the program of each delegate. Its arguments and variables can hold keys."""
    for name, entry in agents.roster_in(os.environ).items():
        place = entry.set_by
        given = Given(None, "file" if isinstance(place, Line) else "variable", place) if place else None
        command = _without_keys(entry.commands[0])
        yield Row(f"delegate.{name}", command, json.dumps(command, ensure_ascii=False), given)


def _origin(given: Given | None) -> dict[str, object]:
    if given is None:
        return {"source": "default"}
    if isinstance(given.place, Line):
        *table, _ = given.place.keys
        words = (
            each if each.replace("-", "_").isidentifier() else json.dumps(each, ensure_ascii=False) for each in table
        )
        return {"source": "file", "line": given.place.file.lines[given.place.keys], "table": ".".join(words) or None}
    return {"source": given.source, "name": given.place}


def _in_words(given: Given | None) -> str:
    match _origin(given):
        case {"line": line, "table": table}:
            return f"line {line}, in [{table}]" if table else f"line {line}"
        case {"source": source, "name": name}:
            return f"the {source} {name}"
    return "default"


def _show(rows: list[Row], missing: list[str]) -> None:
    machine = flags.HERE
    state = "" if machine.may_have_settings_file() else ", which does not exist yet"
    print(one_line(f"The settings file is {short_path(machine.settings_file)}{state}."))
    for folder in missing:
        print(one_line(f"It has a table for {short_path(folder)}, and there is no such folder."))
    key_width = max(len(row.key) for row in rows)
    width = max(len(row.shown) for row in rows if len(row.shown) <= WIDEST_VALUE)
    print(f"\n{'KEY':<{key_width}}  {'VALUE':<{width}}  FROM")
    for row in rows:
        print(f"{row.key:<{key_width}}  {row.shown:<{width}}  {_in_words(row.given)}")


def run(argv: list[str]) -> int:
    parser = make_parser()
    asked, others = parser.parse_known_args(argv)
    if not asked.engine:
        parser.parse(argv)
    folder = flags.project_folder(parser, asked.cwd)
    print_in_utf8()
    with flags.at_start(parser):
        if asked.engine:
            engine = flags.engine_parser(asked.engine)
            options = flags.in_force(engine, engine.parse(others), engine=asked.engine, folder=folder)
            if getattr(options, "bb_permission", None):
                options.given["permission"] = [Given(options.bb_permission, "flag", "--bb-permission")]
            rows = list(_rows(engine, options))
        else:
            rows = list(_for_every_engine(folder))
        rows += _delegates()
        tables = flags.settings_tables()
        projects = {table.project for table in tables.all if table.project} if tables else set()
        missing = sorted(each for each in projects if not os.path.isdir(each))
        if asked.json:
            listed = [{"key": row.key, "value": row.value, **_origin(row.given)} for row in rows]
            about = {"file": flags.HERE.settings_file, "exists": tables is not None, "missingProjects": missing}
            print(json.dumps({**about, "engine": asked.engine, "folder": folder, "settings": listed}), flush=True)
        else:
            _show(rows, missing)
        if asked.engine:
            spec = spec_of(asked.engine)
            flags.check_guards(options, asked.engine, spec)
            if options.max_cost and spec.guards.cost is Cost.NEVER:
                raise BadSetting(f"For {spec.title}, --max-cost {Cost.NEVER.value}.")
    return 0
