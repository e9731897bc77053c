"""A thread's stored guards as settings, which beat the settings file and give way to a variable or a flag."""

import argparse

from acptree.runtimes.interface.settings import BadSetting, Given, Options, SettingsParser
from acptree.state.guards import KEYS, GivenGuards

SOURCE = "thread"
PLACE = "this thread's earlier guards"


def as_table(parser: SettingsParser, earlier: GivenGuards) -> dict[str, list[Given]]:
    """Raises BadSetting."""
    table: dict[str, list[Given]] = {}
    for key, text in earlier.texts:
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


def to_store(options: Options) -> tuple[tuple[str, str], ...]:
    """Return the guards in force that the settings file does not supply."""
    keys = (key for key in KEYS if key != "max-turns" or options.until)
    given = ((key, each) for key in keys for each in options.given[key] if each.value and each.source != "file")
    return tuple(dict.fromkeys((key, _as_text(key, each.value)) for key, each in given))


def _as_text(key: str, value: object) -> str:
    if key == "max-memory" and isinstance(value, int):
        return f"{value / 2**20:.20f}".rstrip("0").removesuffix(".") + "M"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
