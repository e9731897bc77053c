"""Flags and variables: how every command reads them, and how it says that one is wrong."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable
from typing import NoReturn, TypeVar

from acptree.protocol.identity import NAME

T = TypeVar("T")


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return "".join(f" Did you mean {match}?" for match in get_close_matches(word.lower(), list(known), n=1))


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, example: str, usage: str | None = None) -> None:
        super().__init__(
            prog=f"{NAME} {command}",
            usage=usage and f"%(prog)s {usage}",
            description=description,
            epilog=f"example:\n  {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n`{self.prog} --help` describes the options.\n")

    def parse(self, argv: list[str]) -> argparse.Namespace:
        options, unknown = self.parse_known_args(argv)
        if unknown:
            flag = unknown[0].partition("=")[0]
            self.error(f"{flag} is not an option.{suggestion(flag, self._option_string_actions)}")
        return options

    def parse_with_rest(self, argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
        """The options, and the untouched words after the first `--`."""
        end = argv.index("--") if "--" in argv else len(argv)
        return self.parse(argv[:end]), argv[end + 1 :]

    def variable(self, name: str, read: Callable[[str], T], default: T) -> T:
        """A variable's value, where blank counts as unset. A bad one stops start-up."""
        text = os.environ.get(name, "").strip()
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


def word(text: str) -> str:
    """For a flag with `choices`, which then holds in any letter case."""
    return text.strip().lower()


def own_command() -> tuple[str, ...]:
    """A command line that runs this same acptree, whatever PATH holds."""
    return (sys.executable, "-P", "-m", "acptree.cli")
