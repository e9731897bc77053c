"""What the oracle remembers of threads, turns and undos. A tree is what `Disk.tree` gives."""

import attrs

from tests.project.model.disk import differing


@attrs.define(eq=False)
class Turn:
    prompt: str
    start: dict
    end: dict | None = None
    edited: set = attrs.Factory(set)  # the lines that its edits wrote
    commanded: set = attrs.Factory(set)  # the lines that its commands wrote, or had git write
    during: dict = attrs.Factory(dict)  # by line, who else wrote it during its commands, and where
    copied: set = attrs.Factory(set)  # the lines that got a further name during its commands
    by_edit: set = attrs.Factory(set)  # the paths that it changed, in each of two ways
    by_command: set = attrs.Factory(set)
    moved: set = attrs.Factory(set)  # the paths at either end of what may be a move, by anybody in its commands
    shared: set = attrs.Factory(set)  # the paths that somebody else changed in it


@attrs.define
class Thread:
    turns: dict = attrs.Factory(dict)  # by prompt
    standing: list = attrs.Factory(list)  # those that are not undone
    in_order: bool = True  # The order of `standing` is beyond doubt.
    turn: Turn | None = None
    in_command: bool = False
    unfamiliar: set = attrs.Factory(set)  # the lines that this command has seen linked, or come from outside
    undos: list = attrs.Factory(list)
    brought_back: set = attrs.Factory(set)  # the lines that its undos have restored


@attrs.frozen
class Undo:
    before: dict
    after: dict
    turns: list
    prompts: int  # how many the thread had had


@attrs.frozen
class Difference:
    before: dict
    after: dict
    lost: dict  # the lines that are now nowhere, and where each was
    arrived: dict  # by line, the files that have it now and did not
    multiplied: set  # the lines that are in more files than they were

    @property
    def paths(self):
        return differing(self.before, self.after)
