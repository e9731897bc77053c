"""What an undo is going to do, and what it leaves."""

import enum
from functools import cached_property

import attrs

from acptree.project.records import Change
from acptree.project.restore import Step
from acptree.project.versions import Version


class Reason(enum.Enum):
    """Why a file is left as it is."""

    COLLIDES = enum.auto()
    COPIED = enum.auto()
    CHANGED = enum.auto()  # The file has changed since, and cannot be merged as text or would have to be deleted.
    GONE = enum.auto()
    NOT_KEPT = enum.auto()
    IGNORED_FOLDER = enum.auto()
    ONLY_COPY = enum.auto()
    IN_THE_WAY = enum.auto()
    NO_GIT = enum.auto()
    UNSAVED = enum.auto()
    OPEN = enum.auto()
    PART_OF_DATABASE = enum.auto()
    NOT_CHOSEN = enum.auto()
    NOT_LISTED = enum.auto()
    CHANGED_JUST_NOW = enum.auto()


@attrs.frozen
class Plan:
    steps: list[Step]
    left: dict[str, Reason]
    settled: list[Change]  # the changes that will no longer stand
    merged: dict[str, bytes]  # the results of merges, by digest
    on_disk: dict[str, str]  # by digest, a path that has those bytes now
    unlinked: list[str]  # files whose other hard links keep the changed bytes
    partly: dict[str, Reason]  # files that go back only as far as it takes to bring back somebody else's work
    vanished: list[str]  # files that the changes made, and that somebody has since moved or deleted
    carried: list[str]  # files that move back with changes that somebody has made in them since
    lingering: list[str]  # files that keep lines of the changes, since somebody has moved those
    wiped: list[tuple[str, Version]]  # texts of somebody else's that the changes destroyed, and that do not return
    absent: list[Change]  # those of `settled` that are not in their files now, and so need no step
    has_losses: bool = False  # Something may not come back, so what the steps discard is to be copied first.

    @cached_property
    def paths(self) -> set[str]:
        return {step.path for step in self.steps}

    @property
    def gone_again(self) -> set[str]:
        """The files that somebody had moved or deleted, that the changes brought back, and that the steps remove."""
        return {step.path for step in self.steps if step.path in self.partly and step.then is None}

    @property
    def wiped_paths(self) -> set[str]:
        return {path for path, _ in self.wiped}
