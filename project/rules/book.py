"""The rules that hold in one project: those of the command line, and those that its user has stored. All of it blocks.

They are stored in our state folder, under the project's real path, so that no file of a repository can add one.
"""

import hashlib
import os
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress

from acptree.project.rules.matching import Allowed, Denied
from acptree.project.rules.rule import Rule, rule
from acptree.protocol.json_files import read_object
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.jsonrpc.framing import encode
from acptree.protocol.text import fenced
from acptree.state.files import make_private_folder, state_folder, write_private

VERSION = 1
LOCK_SECONDS = 5


class RuleBook:
    def __init__(self, allow: tuple[Rule, ...], deny: tuple[Rule, ...], project: str) -> None:
        self._allow = allow
        self._deny = deny
        self._project = os.path.realpath(project)
        digest = hashlib.sha256(os.fsencode(self._project)).hexdigest()
        self._file = state_folder() / "rules" / f"{digest[:32]}.json"
        self.denied = Denied(deny, project)
        self._allowed: tuple[object, Allowed] | None = None

    @property
    def allowed(self) -> Allowed:
        """The allow rules as they are now, since any thread of the project can change them."""
        stamp = None
        with suppress(OSError):
            status = self._file.stat()
            stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
        if not self._allowed or self._allowed[0] != stamp:
            self._allowed = stamp, Allowed((*self._allow, *self._stored()), self._project)
        return self._allowed[1]

    def _stored(self) -> list[Rule]:
        rules = []
        match read_object(str(self._file)):
            case {"version": version, "allow": list(texts)} if version == VERSION:
                for text in texts:
                    with suppress(ArgumentTypeError):
                        rules.append(rule(str(text)))
        return rules

    def _change(self, change: Callable[[list[Rule]], list[Rule]]) -> None:
        from filelock import FileLock

        make_private_folder(self._file.parent)
        with FileLock(self._file.with_suffix(".lock"), timeout=LOCK_SECONDS):
            texts = [str(each) for each in dict.fromkeys(change(self._stored()))]
            write_private(self._file, encode({"version": VERSION, "project": self._project, "allow": texts}))

    def add(self, rules: list[Rule]) -> None:
        self._change(lambda stored: stored + rules)

    def command(self, argument: str) -> str:
        """Carry out `/rules`, and return its answer."""
        stored = self._stored()
        match argument.split(maxsplit=1):
            case []:
                return self._listing(stored)
            case ["remove", which]:
                gone = [each for number, each in enumerate(stored, 1) if which in (str(number), str(each), "all")]
                if not gone:
                    raise invalid_params(f"This project has no stored rule {which!r:.200}. /rules lists them.")
                self._change(lambda now: [each for each in now if each not in gone])
                return "Removed:\n\n" + fenced("\n".join(map(str, gone)))
        raise invalid_params("Type /rules to list the rules, or /rules remove with a rule, its number or `all`.")

    def _listing(self, stored: list[Rule]) -> str:
        sections = {
            "Always allowed in this project. `/rules remove NUMBER` removes one": [
                f"{number}. {each}" for number, each in enumerate(stored, 1)
            ],
            "Allowed by `--allow`": list(map(str, self._allow)),
            "Denied by `--deny`": list(map(str, self._deny)),
        }
        shown = [f"{title}:\n\n" + fenced("\n".join(rows)) for title, rows in sections.items() if rows]
        if not shown:
            return "There are no rules. Answering a request with “Always allow in this project” adds one."
        return "\n\n".join(shown)
