"""Reading the values of flags and variables, for engines and for commands."""

import argparse
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class SettingsParser(argparse.ArgumentParser):
    env: Mapping[str, str] = os.environ

    def variable(self, name: str, read: Callable[[str], T], default: T) -> T:
        """Return a variable's value, where blank counts as unset. A bad value stops start-up."""
        text = self.env.get(name, "").strip()
        try:
            return read(text) if text else default
        except argparse.ArgumentTypeError as error:
            self.error(f"{name}: {error}")


def boolean(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise argparse.ArgumentTypeError(f"{text!r} is not one of 1/0, true/false, yes/no or on/off")
    return text.lower() in ("1", "true", "yes", "on")


def seconds(text: str) -> float:
    try:
        if 0 <= float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")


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
    """Read the value of a flag with `choices`, so that any letter case is accepted."""
    return text.strip().lower()


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return "".join(f" Did you mean {match}?" for match in get_close_matches(word.lower(), list(known), n=1))
