"""The user's settings file as TOML, and the line on which each of its keys stands. Standard library only."""

import os
import stat
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from acptree.runtimes.discovery.node import SETTINGS_VARIABLE, Machine
from acptree.runtimes.interface.settings import BadSetting

Keys = tuple[str, ...]  # from the top of the file down to one key


class SettingsFile:
    def __init__(self, machine: Machine) -> None:
        """Read the file, which must be there. Raises BadSetting."""
        self.path = machine.settings_file
        named = machine.setting(SETTINGS_VARIABLE)
        if named and is_relative(named):
            raise BadSetting(f"{SETTINGS_VARIABLE} must be an absolute path, or each project could supply the file.")
        try:
            if stat.S_ISFIFO(os.stat(self.path).st_mode):
                raise BadSetting(f"{self.path} is a pipe, and each thread reads the settings again. Name a file.")
            with open(self.path, encoding="utf-8-sig") as file:
                self._text = file.read()
            self.data = tomllib.loads(self._text)
        except OSError as error:
            raise BadSetting(f"{self.path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise BadSetting(f"{self.path}, line {line}: it is not UTF-8. Save the file in that encoding.") from None
        except (ValueError, RecursionError) as error:
            advice = "A word or a duration goes in quotes, and a path with backslashes in single quotes."
            raise BadSetting(f"{self.path} is not TOML: {error}. {advice}") from None

    @cached_property
    def lines(self) -> dict[Keys, int]:
        """The line on which each key first stands. tomllib does not say, so it is given ever more of the file."""
        found: dict[Keys, int] = {}
        lines = self._text.split("\n")
        start = 1  # of the statement that is not yet whole
        for end in range(1, len(lines) + 1):
            with suppress(tomllib.TOMLDecodeError):
                for keys in _all_keys(tomllib.loads("\n".join(lines[:end]))):
                    found.setdefault(keys, start)
                start = end + 1
        return found


class Line(NamedTuple):
    """The place of a key. Its line is looked for only when it is shown."""

    file: SettingsFile
    keys: Keys

    def __str__(self) -> str:
        return f"{self.file.path}, line {self.file.lines[self.keys]}"

    def below(self, key: str) -> "Line":
        return Line(self.file, (*self.keys, key))

    def fault(self, message: str) -> BadSetting:
        return BadSetting(f"{self}: {message}")


def is_relative(path: str) -> bool:
    return not (os.path.isabs(path.strip()) or path.strip()[:2] in ("~", "~/", "~\\"))


def require_fixed_program(line: Line, program: str) -> None:
    """Raise BadSetting for a program that would be looked for in whichever project is open."""
    if is_relative(program) and (os.path.dirname(program) or program.endswith((".js", ".mjs", ".cjs"))):
        raise line.fault(f"{program} is a relative path, so each project could supply it. Give an absolute one.")


def _all_keys(table: dict[str, Any], above: Keys = ()) -> Iterator[Keys]:
    for key, value in table.items():
        yield (*above, key)
        if isinstance(value, dict):
            yield from _all_keys(value, (*above, key))
