"""The journal's records, and their stored form."""

import enum
import json
import os
from typing import Any, Self

import attrs

from acptree.project import versions
from acptree.project.repository import Head
from acptree.project.versions import Kind, Version


def new_id() -> str:
    return os.urandom(8).hex()


class Cause(enum.StrEnum):
    """How it is known that a change is a thread's."""

    EDIT = "edit"  # for certain, since a tool named the file and held its lock
    COMMAND = "command"  # probably, since a command or a hook of the thread's was running
    MEANWHILE = "meanwhile"  # not at all: it is the user's or a background job's, and is only ever named


@attrs.frozen
class Change:
    """What became of one path during one span."""

    path: str
    before: Version | None
    after: Version | None
    cause: Cause
    during: str = ""  # a clause that says what was going on, such as "`make` ran"
    others: tuple[str, ...] = ()  # such a clause for each other thread that the change may belong to
    # A move is recognised by these. `arrived` says that the file is older than the span, and so was not made in it.
    old_inode: int | None = None
    new_inode: int | None = None
    arrived: bool = False
    old_time: float = 0  # when `before` came about
    span: str = ""
    id: int = 0
    noticed: float = 0  # when a look found it. Where several threads have a record of one change, they share this.

    @property
    def is_of_folder(self) -> bool:
        present = [version for version in (self.before, self.after) if version]
        return bool(present) and all(version.kind is Kind.FOLDER for version in present)

    def encode(self) -> str:
        about = [self.cause, self.during, self.others, self.old_inode, self.new_inode, self.arrived, self.old_time]
        return json.dumps([versions.encode(self.before), versions.encode(self.after), *about, self.noticed])

    @classmethod
    def decode(cls, number: int, span: str, path: bytes, about: str) -> Self:
        before, after, cause, during, others, old_inode, new_inode, arrived, old_time, noticed = json.loads(about)
        return cls(
            os.fsdecode(path),
            versions.decode(before),
            versions.decode(after),
            Cause(cause),
            during,
            tuple(others),
            old_inode,
            new_inode,
            arrived,
            old_time,
            span,
            number,
            noticed,
        )


@attrs.frozen
class HeadStep:
    """The head of a repository at the start of a span, and at its end."""

    top: str
    before: Head
    after: Head


@attrs.frozen
class RefStep:
    """An entry of `Repository.refs` that came, went or changed in a span."""

    top: str
    name: str
    before: str | None
    after: str | None


@attrs.frozen
class Turn:
    """A turn in which a thread called a tool, or an undo."""

    id: str
    title: str | None  # the start of its prompt. None for work that no prompt began.
    began: float
    ended: float = 0
    undone: bool = False  # For an undo, this says that a redo has taken back as much of it as it could.
    heads: tuple[HeadStep, ...] = ()
    gaps: tuple[str, ...] = ()  # clauses like a change's `during`, for the times of which there is no record
    undo: "Undo | None" = None
    refs: tuple[RefStep, ...] = ()
    unkept: tuple[str, ...] = ()  # the paths that its calls have changed where the journal does not follow them
    is_over: bool = False  # `ended` is the moment at which it ended. Until then, that is its latest sign of work.

    def encode(self) -> str:
        return json.dumps(attrs.asdict(self))

    @classmethod
    def decode(cls, about: str) -> Self:
        fields: dict[str, Any] = json.loads(about)
        steps = fields["heads"]
        fields["heads"] = tuple(HeadStep(each["top"], Head(*each["before"]), Head(*each["after"])) for each in steps)
        fields["gaps"] = tuple(fields["gaps"])
        fields["refs"] = tuple(RefStep(**each) for each in fields["refs"])
        fields["unkept"] = tuple(fields["unkept"])
        fields["undo"] = fields["undo"] and Undo(**fields["undo"])
        return cls(**fields)


@attrs.frozen
class Undo:
    """What an undo took back, and so what its redo must bring back."""

    turns: list[str]
    changes: list[int]
    place: str | None = None  # where the conversation stood, if that went back
    note: str | None = None  # what the model had yet to be told before it
    absent: list[int] = attrs.Factory(list)  # the changes that it, or its redo, did not find in their files


@attrs.frozen
class Span:
    """A time in which one thread may change files. Whoever notices a change puts it down to the spans that are open."""

    id: str
    thread: str
    cause: Cause
    turn: Turn | None  # None if its changes are not to be recorded
    during: str = ""
    roots: tuple[str, ...] = ()  # the folders in which it may change anything
    paths: frozenset[str] = frozenset()  # the further files that it names. An edit holds their locks.
    callers: tuple[str, ...] = ()  # the threads that this one works for as a delegate
    # The span has no part in what changed before this moment, which is None until the span has begun.
    began: float | None = None
    late: bool = False  # Its tool began before we could look at the files.
    has_jobs: bool = False  # Its turn has ended, and has left jobs running that may change any file.
    unsure: bool = False  # It is the edit of a tool that may take its time, so a save of the user's can fall into it.
    # For an edit that goes through us: the digests of the unsaved text that it builds on and of the text that it makes.
    base: str | None = None
    meant: str | None = None
    confirmed: bool = False  # The editor has saved the meant text, or what its formatter made of it.

    def encode(self) -> str:
        turn = self.turn and self.turn.encode()
        return json.dumps(attrs.asdict(self, recurse=False) | {"turn": turn, "paths": sorted(self.paths)})

    @classmethod
    def decode(cls, about: str) -> Self:
        fields: dict[str, Any] = json.loads(about)
        fields["cause"] = Cause(fields["cause"])
        fields["turn"] = fields["turn"] and Turn.decode(fields["turn"])
        fields["roots"] = tuple(fields["roots"])
        fields["callers"] = tuple(fields["callers"])
        fields["paths"] = frozenset(fields["paths"])
        return cls(**fields)
