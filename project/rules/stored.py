"""The rules that a project's user has stored.

They are in our state folder, under the project's real path, so that no file of a repository can add one. A
worktree of `run` has those of its project. The deny rules have a file of their own, because an acptree that knows only
allow rules would drop them when it writes its file.
"""

import hashlib
import os
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from acptree.project.rules.rule import Rule, rule
from acptree.protocol.json_files import ABSENT, read_record
from acptree.protocol.jsonrpc.framing import encode
from acptree.state.files import make_private_folder, state_folder, write_private
from acptree.state.worktrees import project_of

VERSION = 1
LOCK_SECONDS = 5


class StoredRules:
    """A project's allow rules, or its deny rules. Any thread of the project can change them at any time."""

    def __init__(self, project: str, effect: Literal["allow", "deny"]) -> None:
        self._project = os.path.realpath(project_of(project))
        self._effect = effect
        digest = hashlib.sha256(os.fsencode(self._project)).hexdigest()[:32]
        self.file = state_folder() / "rules" / (f"{digest}.json" if effect == "allow" else f"{digest}.deny.json")

    def exist(self) -> bool:
        return self.stamp() is not None

    def stamp(self) -> object:
        """Return a value that changes when the rules do, and is None while there are none."""
        try:
            status = self.file.stat()
        except ABSENT:
            return None
        except OSError:
            return object()  # There may be rules, and reading them says what is wrong.
        return status.st_ino, status.st_mtime_ns, status.st_size

    def read(self) -> tuple[list[Rule], bool]:
        """Return the rules that can be read, and whether those are all. Raises OSError."""
        record = read_record(str(self.file))
        texts = record.get(self._effect)
        if record.get("version") != VERSION or not isinstance(texts, list):
            return [], not self.exist()
        rules = []
        for text in texts:
            with suppress(ArgumentTypeError):
                rules.append(rule(str(text)))
        return rules, len(rules) == len(texts)

    def change(self, change: Callable[[list[Rule]], list[Rule]]) -> None:
        from filelock import FileLock

        make_private_folder(self.file.parent)
        with FileLock(self.file.with_suffix(".lock"), timeout=LOCK_SECONDS):
            rules, _ = self.read()
            texts = [str(each) for each in dict.fromkeys(change(rules))]
            if texts:
                write_private(self.file, encode({"version": VERSION, "project": self._project, self._effect: texts}))
            else:
                self.file.unlink(missing_ok=True)
