"""A thread's stored guards as settings, which beat the settings file and give way to a variable or a flag."""

import argparse

from acptree.runtimes.interface.settings import BadSetting, Given, Options, SettingsParser
from acptree.state.guards import KEYS, GivenGuards

SOURCE = "thread"
PLACE = "this thread's earlier guards"


def as_table(parser: SettingsParser, earlier: GivenGuards, *, is_run: bool) -> dict[str, list[Given]]:
    """Raises BadSetting."""
    table: dict[str, list[Given]] = {}
    for key, text in earlier.texts:
        if is_run and (key, text) in earlier.of_run_tables:
            continue
        try:
            table.setdefault(key, []).append(Given(parser.settings[key].read(text), SOURCE, PLACE))
        except argparse.ArgumentTypeError as error:
            raise BadSetting(f"{PLACE}: {error}") from None
    return table


def drop_unneeded_rules(options: Options) -> None:
    """Have the earlier rules about hosts go with the sandbox, since no flag can take a rule away."""
    if not options.sandbox:
        rules = [each for each in options.given["deny"] if each.source != SOURCE or each.value.kind != "host"]
        options.given["deny"] = rules
        options.deny = tuple(dict.fromkeys(each.value for each in rules))


def to_store(options: Options, earlier: GivenGuards) -> GivenGuards:
    """Return the guards in force that the settings file would not supply to every entry."""
    keys = (key for key in KEYS if key != "max-turns" or options.until)
    is_run = options.settings_of == "run"
    is_of_table: dict[tuple[str, str], bool] = {}
    for key in keys:
        for each in options.given[key]:
            pair = (key, _as_text(key, each.value))
            if each.value and each.source != "file":
                is_of_table[pair] = not is_run and pair in earlier.of_run_tables
            elif each.value and _is_in_a_run_table(each):
                is_of_table[pair] = True
    of_tables = tuple(pair for pair in is_of_table if is_of_table[pair])
    return GivenGuards(tuple(is_of_table), is_run or earlier.is_of_a_run, of_tables)


def _is_in_a_run_table(given: Given) -> bool:
    from acptree.runtimes.interface.settings_file import Line  # Without a file, start-up pays nothing.

    return isinstance(given.place, Line) and given.place.keys[-2:-1] == ("run",)


def _as_text(key: str, value: object) -> str:
    if key == "max-memory" and isinstance(value, int):
        return f"{value / 2**20:.20f}".rstrip("0").removesuffix(".") + "M"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
