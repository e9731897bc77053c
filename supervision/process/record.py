"""A tree on disk, for whoever sweeps it in its keeper's place. Part of the keeper, and bound by its rule on imports.

The keeper replaces `KEEPER-MARKER.tree` whenever the tree has changed. The engine appends to `KEEPER-MARKER.notes` the
processes that it starts and the lock folders that it makes: see `children.mjs` and `locks.mjs`.
A tree is still swept by its keeper if neither can be written.
"""

import os
import time

from acptree.supervision.process.members import Members
from acptree.supervision.process.system import Process, System, Table

VERSION = "1"
LOCK_MILLISECONDS = 8000  # pi takes over a lock that is 10 s old
CLOCKS_DIFFER = 30  # milliseconds
TREE = ".tree"
NOTES = ".notes"
UNFINISHED = ".tmp"


def record_path(folder: str, keeper: int, marker: str) -> str:
    """Return the path of a tree's record, without its suffix."""
    return os.path.join(folder, f"{keeper}-{marker}")


def recorded(folder: str) -> list[str]:
    """Return the paths of all records in a folder."""
    try:
        return sorted({os.path.join(folder, name.rpartition(".")[0]) for name in os.listdir(folder)})
    except OSError:
        return []


def _make_private_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_private_folder(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _word(text: str) -> str:
    return os.fsencode(text).hex()


def _text(word: str) -> str:
    return os.fsdecode(bytes.fromhex(word))


class Record:
    def __init__(self, path: str, members: Members, adapter: tuple[int, int], keeper: tuple[int, int]) -> None:
        self.path = path
        self.members = members
        self.adapter = adapter
        self.keeper = keeper
        self._saved: object = None
        self._notes_read = 0
        self._locks: dict[bytes, int] = {}
        self._nested: dict[str, dict[int, int]] = {}

    @classmethod
    def load(cls, path: str, system: System) -> "Record | None":
        """Read a record. Return None unless it is whole, of this version, and about the process ids that we see."""
        try:
            with open(path + TREE, "rb") as file:
                lines = [line.decode().split() for line in file]
            fields = {words[0]: words[1:] for words in lines if words}
            if fields["version"] != [VERSION] or fields["system"] != [system.boot(), system.namespace()]:
                return None
            [marker] = fields["marker"]
            [project] = fields["project"]
            members = Members(system, marker, frozenset(map(_text, fields["keep"])), _text(project))
            [members.child] = map(int, fields["child"])
            members.marker_shared = min(map(int, fields["shared"]), default=None)
            for entry in fields["known"]:
                members.note(*map(int, entry.split("@")))
            adapter, adapter_started, keeper, keeper_started = map(int, fields["owners"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        record = cls(path, members, (adapter, adapter_started), (keeper, keeper_started))
        record.read_notes()
        return record

    def create(self) -> None:
        try:
            _make_private_folder(os.path.dirname(self.path))
            os.close(_private(self.path + NOTES, os.O_WRONLY | os.O_CREAT))
        except OSError:
            return
        self.save()

    def save(self) -> None:
        members = self.members
        state = (set(members.known), members.keep, members.project, members.marker_shared)
        if state == self._saved:
            return
        fields: dict[str, list[object]] = {
            "version": [VERSION],
            "system": [members.system.boot(), members.system.namespace()],
            "owners": [*self.adapter, *self.keeper],
            "marker": [members.marker],
            "project": [_word(members.project)],
            "keep": [_word(entry) for entry in members.keep],
            "child": [members.child],
            "shared": [] if members.marker_shared is None else [members.marker_shared],
            "known": [f"{pid}@{seen}" for pid, seen in members.known.items()],
        }
        text = "".join(" ".join(map(str, (name, *values))) + "\n" for name, values in fields.items())
        try:
            with open(self.path + UNFINISHED, "wb", opener=_private) as file:
                file.write(text.encode())
            os.replace(self.path + UNFINISHED, self.path + TREE)
        except OSError:
            return
        self._saved = state

    def read_notes(self) -> None:
        try:
            with open(self.path + NOTES, "rb") as file:
                file.seek(self._notes_read)
                *lines, _unfinished = file.read().split(b"\n")
        except OSError:
            return
        system = self.members.system
        now = system.now()
        ours = system.namespace().encode()
        for line in lines:
            self._notes_read += len(line) + 1
            match line.split():
                # An engine in a container has ids of its own, which here belong to strangers.
                case [namespace, pid, seen] if namespace == ours and (pid + seen).isdigit() and int(seen) <= now:
                    self.members.note(int(pid), int(seen))
                case [b"lock", namespace, seen, folder] if namespace == ours and seen.isdigit():
                    self._locks[folder] = int(seen)
                case [b"unlock", _, _, folder]:
                    self._locks.pop(folder, None)

    def take_in_nested(self, tree: list[Process]) -> None:
        """Learn what the keepers inside this tree know, since they may be killed before they have swept."""
        living = {str(process.pid): process.identity for process in tree}
        nested = {}
        for path in recorded(os.path.dirname(self.path)):
            keeper = living.get(os.path.basename(path).partition("-")[0])
            inner = Record.load(path, self.members.system) if keeper else None
            if inner and inner.keeper == keeper:
                for pid, seen in inner.members.known.items() - self._nested.get(path, {}).items():
                    self.members.note(pid, seen)
                nested[path] = inner.members.known
                self.members.keep |= set(filter(os.path.isabs, inner.members.keep))
        self._nested = nested

    def find(self, table: Table) -> list[Process]:
        """Return the members in `table`, by all that is known of them."""
        self.read_notes()
        tree = self.members.find(table)
        self.take_in_nested(tree)
        self.save()
        return tree

    def remove(self) -> None:
        """Remove the record once the tree is gone, and with it the lock folders that its engine died with."""
        self.read_notes()
        for word, noted in self._locks.items():
            try:
                age = self.members.system.now() - noted
                folder = _text(word.decode())
                folder_age = (time.time() - os.stat(folder).st_mtime) * 1000
                # A folder that is older than its note is another's lock, which the engine was about to find taken.
                if folder_age - CLOCKS_DIFFER < age < LOCK_MILLISECONDS:
                    os.rmdir(folder)
            except (OSError, ValueError):
                continue
        remove_record(self.path)


def remove_record(path: str) -> None:
    for suffix in (NOTES, UNFINISHED, TREE):
        try:
            os.unlink(path + suffix)
        except OSError:
            continue
