"""What pi says at its start about the user's settings. It carries on without those that it cannot read."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.text import without_escapes

MOST_WARNINGS = 20
LONGEST_LINE = 2_000

_BAD_SETTINGS = re.compile(r"Invalid (settings file|\w+ settings)")
_UNASKED = re.compile(r"(?m)^acptree-unasked: (.{0,200})")
_FAILED = re.compile(r"(?m)^acptree-failed: (.{0,2000})")
# We ask for a session by its id when the thread has no file yet.
_NOT_NEWS = re.compile(r"No project session found")


class Warnings:
    """The lines of standard error that pi marks as its own warnings, and those of our extension."""

    def __init__(self, pass_on: Callable[[bytes], None]) -> None:
        self._pass_on = pass_on
        self._found: list[str] = []
        self.unasked: list[str] = []  # the titles of the dialogs that our extension has dismissed at the exit
        self.failed: list[str] = []  # the path and the error of each extension that has thrown at the exit

    def __call__(self, lines: bytes) -> None:
        self._pass_on(lines)
        said = without_escapes(lines.decode(errors="replace"))
        self.unasked = [*self.unasked, *_UNASKED.findall(said)][:MOST_WARNINGS]
        self.failed = [*self.failed, *_FAILED.findall(said)][:MOST_WARNINGS]
        for text in re.findall(r"(?m)^Warning: (.*\S)", said):
            if (len(self._found) < MOST_WARNINGS or _BAD_SETTINGS.match(text)) and not _NOT_NEWS.match(text):
                self._found.append(text[:LONGEST_LINE])

    def take(self, title: str) -> list[str]:
        """Return the warnings so far. Raises if one says that the settings are not in force."""
        found = self._found
        self._found = []
        fault = next(filter(_BAD_SETTINGS.match, found), None)
        if fault:
            raise bad_settings(title, fault)
        return list(dict.fromkeys(found))


def bad_settings(title: str, fault: str) -> Failure:
    locked = "already being held" in fault
    advice = f"Another {title} has locked it. Try again in a moment." if locked else "Correct the file, and try again."
    return Failure(
        "badSettings", f"{title} would run without your settings.\n{fault}\n\n{advice}", locked=locked or None
    )


def dropped_extensions(title: str, errors: Mapping[str, str]) -> str:
    causes = "\n".join(f"{path}: {error[:LONGEST_LINE]}" for path, error in errors.items())
    advice = "Correct them, and type /reload."
    return f"{title} goes on without the extensions that it could not load.\n{causes}\n\n{advice}"


def require_readable(title: str, folders: list[str]) -> None:
    """Raise if a settings file is not JSON. This comes before a reload, at which pi says nothing of a fault."""
    for path in (os.path.join(folder, "settings.json") for folder in folders):
        try:
            with suppress(FileNotFoundError), open(path, "rb") as file:
                json.loads(file.read() or "{}")
        except ValueError as error:
            raise bad_settings(title, f"Invalid settings file {path}: {error}") from None
