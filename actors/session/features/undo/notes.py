"""What the model is told of undos and of rejected edits. It is stored, so that it outlasts a load and a later undo."""

import time
from collections.abc import Collection
from typing import Any

from acptree.actors.session.features.undo.words import joined
from acptree.project.undo import Undoer

# The stored facts: what the model has yet to be told, and what it has been told at which times.
UNTOLD = "note"
_TOLD = "told"
# The fact that has the note of each recent redo, with the ids of the changes that it brought back.
REDONE = "redone"

MOST_TOLD = 20


def untold(undoer: Undoer) -> str:
    return undoer.fact(UNTOLD) or ""


def note_told(undoer: Undoer, text: str) -> None:
    told = undoer.fact(_TOLD) or []
    undoer.set_fact(_TOLD, [*told, (time.time(), text)][-MOST_TOLD:])
    undoer.set_fact(UNTOLD, None)


def with_redo(undoer: Undoer, note: str, changes: list[int]) -> list[Any]:
    """Return the fact REDONE with one more redo in it."""
    return [*(undoer.fact(REDONE) or ()), (note, changes)][-MOST_TOLD:]


def without_redos(undoer: Undoer, text: str, undone: Collection[int]) -> str:
    """Return a text without the notes of the redos whose changes are all being undone again."""
    for note, changes in undoer.fact(REDONE) or ():
        if note and all(number in undone for number in changes):
            text = text.replace(f"\n\n{note}", "").replace(note, "")
    return text.strip()


def told_since(undoer: Undoer, moment: float) -> str:
    """Return what the model was told since a moment, which it forgets if its conversation goes back there."""
    texts = [text for told_at, text in undoer.fact(_TOLD) or () if told_at >= moment]
    # A text that was told again is a part of the later one.
    distinct = [text for at, text in enumerate(texts) if not any(text in later for later in texts[at + 1 :])]
    return joined(*distinct)
