"""What to make of an editor's buffer that differs from the disk. It is stale, or unsaved work, or both have changed."""

import enum
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import attrs

from acptree.project import history, known
from acptree.project.git import Git, GitFailed
from acptree.project.journal import Journal
from acptree.project.paths import true_name, true_path
from acptree.project.records import new_id
from acptree.project.text_files import as_saved, in_form_of, is_spelling_of, plain
from acptree.project.versions import Kind

_MOST_STORED_VERSIONS = 30


class State(enum.Enum):
    SAVED = enum.auto()  # The disk has all that counts.
    STALE = enum.auto()  # The buffer equals an earlier text of the file.
    UNSAVED = enum.auto()
    MERGED = enum.auto()  # The buffer seems to have been typed in before the disk last changed.
    # The buffer lacks lines that are saved nowhere else. Either the user has taken them out, or it never had them.
    DOUBTFUL = enum.auto()
    CONFLICT = enum.auto()


@attrs.frozen
class Past:
    """The texts that a file is known to have had."""

    texts: list[str]
    committed: list[str]  # those of the texts that git has


def past_of(journal: Journal, path: str) -> Past:
    """Return the texts that a file is known to have had.

    Both ends of a link count, since a path that is now a link may have been a file when its buffer was loaded.
    """
    pasts = [_past_at(journal, each) for each in dict.fromkeys((true_path(path), true_name(path)))]
    texts = [text for past in pasts for text in past.texts]
    committed = [text for past in pasts for text in past.committed]
    return Past(texts, committed)


def _past_at(journal: Journal, path: str) -> Past:
    with journal.store.reading() as database:
        entry = known.entry_at(database, path)
        found = [entry and known.copy_of(database, entry), *known.earlier(database, path).values()]
        changed = (version for each in history.changes_at(database, path) for version in (each.after, each.before))
        digests = dict.fromkeys(version.digest for version in changed if version and version.kind is Kind.FILE)
        found += [history.contents(database, digest) for digest in list(digests)[:_MOST_STORED_VERSIONS]]
    committed = []
    repository = journal.repository_of(path)
    if repository:
        with suppress(GitFailed):
            committed = _texts(repository.recent_texts(journal.git, path))
    return Past([*_texts(found), *committed], committed)


def _texts(found: Iterable[bytes | None]) -> list[str]:
    return [data.decode(errors="replace") for data in found if data is not None]


def reconcile(disk: str, held: str, past: Past, git: Git) -> tuple[State, str]:
    """Return the state of a buffer that really differs from the disk, and the text that has everybody's work."""
    if any(is_spelling_of(held, text) for text in past.texts):
        return State.STALE, disk
    typed = as_saved(disk, held)
    lines = _lines(typed)
    # The buffer was loaded from the text that it is most like. A tie means that both have changed the same lines.
    base = min((*past.texts, disk), key=lambda text: _distance(lines, _lines(text)))
    if plain(base) != plain(disk):
        merged = None
        sides = [plain(text).encode(errors="replace") for text in (base, as_saved(base, held), disk)]
        with suppress(GitFailed):
            merged = git.merge(*sides)
        if merged is None:
            return State.CONFLICT, disk
        return State.MERGED, in_form_of(disk, merged.decode())
    at_stake = _lines(disk) - lines
    for text in past.committed:
        at_stake -= _lines(text)
    state = State.DOUBTFUL if at_stake else State.UNSAVED
    return state, typed


def _lines(text: str) -> Counter[str]:
    return Counter(plain(text).removesuffix("\n").split("\n"))


def _distance(one: Counter[str], other: Counter[str]) -> int:
    return (one - other).total() + (other - one).total()


def rescue(journal: Journal, path: str, data: bytes) -> str:
    """Keep a text where the user can open it, and return that place."""
    folder = journal.places.rescued / new_id()
    folder.mkdir(mode=0o700, parents=True)
    copy = folder / os.path.basename(path)
    copy.write_bytes(data)
    return str(copy)
