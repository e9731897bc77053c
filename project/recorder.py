"""Comparing paths with what the journal last saw there, and recording each difference as somebody's change."""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import attrs

from acptree.project import history, known, spans, versions
from acptree.project.git import Git, GitFailed
from acptree.project.hard_links import other_names
from acptree.project.known import Entry, Kept
from acptree.project.paths import folders_of, true_path
from acptree.project.records import Cause, Change, Span
from acptree.project.repository import Repository, top_above
from acptree.project.spans import Authors
from acptree.project.steps import store_change
from acptree.project.store import Database, Store
from acptree.project.versions import Kind
from acptree.protocol.text import coded
from acptree.supervision.paths import is_within

# One transaction takes at most this much.
BATCH_FILES = 1000
BATCH_BYTES = 16 << 20
_TRIES = 5
_LARGEST_EARLIER_TEXT = 4 << 20


# Says how an entry with this path and status would be kept. Only what is copied or borrowed is read.
Keeping = Callable[[str, os.stat_result], Kept]


class Suspects(NamedTuple):
    """Entries of one folder that may have changed."""

    folder: str
    names: Collection[str]
    listed: bool  # An entry that the journal lacks did not exist at the last look.


@attrs.define
class _Found:
    name: str
    path: str
    listed: bool
    old: Entry | None
    new: Entry | None = None
    status: os.stat_result | None = None
    data: bytes | None = None
    differs: bool = True


@attrs.define
class Recorder:
    """Makes one look for one span. Files are read outside any transaction, so looks can overlap."""

    store: Store
    git: Git
    span: Span
    dead: Collection[str]
    until: float = math.inf  # Later changes are left to the next look.
    postponed: set[str] = attrs.Factory(set)  # paths that were being edited, or that kept changing under us
    linked: set[str] = attrs.Factory(set)  # changed files that have further names
    _other_names: dict[str, str] = attrs.field(init=False, factory=dict)  # maps each to the name being edited

    def record(
        self,
        suspects: Iterable[Suspects],
        keeping: Keeping,
        can_borrow: Callable[[str, str], bool] = lambda path, digest: False,
        repositories: Collection[Repository] = (),
    ) -> None:
        if self.span.cause is Cause.EDIT:
            self._other_names = other_names(self.store, self.span.paths)
            linked = [Suspects(os.path.dirname(path), [os.path.basename(path)], True) for path in self._other_names]
            suspects = [*suspects, *linked]
        for _ in range(_TRIES):
            again = []
            for number, batch in enumerate(self._batches(suspects, keeping, can_borrow)):
                if number:
                    self.store.give_way()
                borrowed = self._fetch_borrowed(batch, repositories)
                again += self._commit(batch, borrowed)
            suspects = again
        self.postponed.update(os.path.join(each.folder, name) for each in suspects for name in each.names)

    # Reading

    def _batches(
        self, suspects: Iterable[Suspects], keeping: Keeping, can_borrow: Callable[[str, str], bool]
    ) -> Iterator[dict[str, list[_Found]]]:
        batch: dict[str, list[_Found]] = {}
        count = 0
        size = 0
        for folder, found in self._examine(suspects, keeping, can_borrow):
            batch.setdefault(folder, []).append(found)
            count += 1
            size += len(found.data or b"")
            if found.differs and found.old and found.old.kept == Kept.BORROWED:
                size += BATCH_BYTES // 200  # Its size is not known until git has been asked.
            if count >= BATCH_FILES or size >= BATCH_BYTES:
                yield batch
                batch = {}
                count = 0
                size = 0
        if batch:
            yield batch

    def _examine(
        self, suspects: Iterable[Suspects], keeping: Keeping, can_borrow: Callable[[str, str], bool]
    ) -> Iterator[tuple[str, _Found]]:
        for folder, names, listed in suspects:
            is_there = true_path(folder) == folder
            inside = os.path.join(folder, "")
            ordered = list(names)
            for start in range(0, len(ordered), BATCH_FILES):
                some = ordered[start : start + BATCH_FILES]
                with self.store.reading() as database:
                    entries = known.entries(database, folder, some)
                for name in some:
                    self.git.raise_if_stopped()
                    found = _Found(name, inside + name, listed, entries.get(name))
                    try:
                        found.status = versions.status_in(folder, name) if is_there else None
                    except OSError:
                        continue  # Without its status, the entry cannot be compared.
                    if found.status and versions.kind_of(found.status):
                        _read(found, found.status, keeping(found.path, found.status), can_borrow)
                    if found.old != found.new:
                        yield folder, found

    def _fetch_borrowed(self, batch: dict[str, list[_Found]], repositories: Collection[Repository]) -> dict[str, bytes]:
        """Return, by digest, the old bytes of the changed files that only git has."""
        wanted: dict[str | None, list[str]] = {}
        by_top = {each.top: each for each in repositories}
        for found in (found for each in batch.values() for found in each):
            if found.differs and found.old and found.old.kept == Kept.BORROWED:
                innermost = max((top for top in by_top if is_within(found.path, top)), default=None)
                top = innermost or top_above(found.path)
                wanted.setdefault(top, []).append(found.old.version.digest)
        with self.store.reading() as database:
            if not wanted or not any(each.span.began for each in spans.open_spans(database)):
                return {}
        fetched: dict[str, bytes] = {}
        for top, digests in wanted.items():
            if top:
                repository = by_top.get(top) or Repository(top)
                with suppress(GitFailed):
                    fetched |= repository.objects(self.git, digests)
        return fetched

    # Recording

    def _commit(self, batch: dict[str, list[_Found]], borrowed: dict[str, bytes]) -> list[Suspects]:
        """Record a batch in one transaction. Return the entries that another look has recorded since we read them."""
        again = []
        with self.store.writing() as database:
            authors = Authors(spans.open_spans(database), self.span, self.dead)
            for folder, each in batch.items():
                now = known.entries(database, folder, [found.name for found in each])
                accepted = []
                for found in each:
                    if now.get(found.name) != found.old:
                        again.append(Suspects(folder, [found.name], found.listed))
                    elif authors.is_being_edited(found.path) or self._is_too_new(database, found):
                        self.postponed.add(found.path)
                    else:
                        if found.differs:
                            self._attribute(database, authors, found, borrowed)
                        to_copy = found.new and found.new.kept == Kept.COPIED and found.new.copy is None
                        accepted.append((found.name, found.old, found.new, found.data if to_copy else None))
                known.put(database, folder, accepted)
            known.trim_earlier(database)
        return again

    def _is_too_new(self, database: Database, found: _Found) -> bool:
        return self.until < math.inf and _last_change(database, found.path) > self.until

    def _attribute(self, database: Database, authors: Authors, found: _Found, borrowed: dict[str, bytes]) -> None:
        path = self._other_names.get(found.path, found.path)
        changed = cache(lambda: _last_change(database, path))
        owners = authors.of(path, changed, listed=found.listed, is_gone=found.new is None)
        meant = [span for span in owners if found.new and span.meant == found.new.version.digest]
        if meant:
            owners = [span for span in owners if span is meant[0] or span.thread in meant[0].callers]
        if found.old and found.status and found.status.st_nlink > 1 and not found.old.is_folder:
            self.linked.add(found.path)
        old_data = None
        if found.old and found.old.copy:
            old_data = known.copy_of(database, found.old)
        elif found.old:
            old_data = borrowed.get(found.old.version.digest)
        recorded = [span for span in owners if span.turn and span.cause is not Cause.MEANWHILE]
        if old_data and not recorded and len(old_data) <= _LARGEST_EARLIER_TEXT and b"\0" not in old_data:
            known.add_earlier(database, found.path, old_data)
        noticed = time.time()
        for span in owners:
            if span.turn is None:
                continue
            change = _change(found, span, [other for other in owners if other is not span], noticed)
            if span.cause is Cause.MEANWHILE:
                if not history.has_change(database, span.turn.id, span.id, found.path):
                    history.add_change(database, span.turn.id, change)
            else:
                store_change(database, span, span.turn.id, change, [old_data, found.data])


def _last_change(database: Database, path: str) -> float:
    """Return when a path last changed.

    Moving a folder leaves the times of what is in it, so the folders that have newly come above the path count too.
    """
    own = versions.last_change(path)
    latest = own
    for folder in folders_of(path):
        entry = known.entry_at(database, folder)
        status = versions.status_of(folder)
        if entry and status and entry.inode == versions.inode_of(status):
            return latest
        latest = max(latest, versions.last_change(folder))
    return own


def _read(found: _Found, status: os.stat_result, kept: Kept, can_borrow: Callable[[str, str], bool]) -> None:
    """Fill in what is at the path now."""
    old = found.old
    stamp = versions.settled_stamp(status, time.time())
    is_folder = versions.kind_of(status) is Kind.FOLDER
    if is_folder and old and old.kept == Kept.LISTED:
        kept = Kept.LISTED
    if kept in (Kept.COPIED, Kept.BORROWED, Kept.LISTED):
        found.data = versions.read(found.path, status)
    version = versions.version_of(found.path, status, found.data)
    if found.data is None and kept is not Kept.IGNORED:
        kept = Kept.NOT
    elif kept is Kept.BORROWED and not can_borrow(found.path, version.digest):
        kept = Kept.COPIED
    copy = None
    if old:
        before = old.version
        if is_folder and before.kind is Kind.FOLDER:
            found.differs = before.mode != version.mode
        else:
            found.differs = before not in (version, versions.version_of(found.path, status, None))
        if old.copy and versions.same_bytes(before, version):
            kept = Kept.COPIED
            copy = old.copy
    encoded = versions.encode(version) or ""
    found.new = Entry(stamp, encoded, kept, copy, versions.inode_of(status), versions.changed_at(status))


def _change(found: _Found, span: Span, other_owners: list[Span], noticed: float) -> Change:
    before = found.old and found.old.version
    after = found.new and found.new.version
    if before and after and before.kind is after.kind is Kind.FOLDER:
        before = before._replace(digest="")
        after = after._replace(digest="")
    elif after and after.kind is Kind.FOLDER and span.cause is Cause.EDIT:
        after = after._replace(digest="")  # The edit made this folder, even if the journal stays out of it.
    is_old = _is_older(found, span.began or 0)
    if before is None and is_old and span.late and not found.listed:
        before = versions.unknown_file()
    unrelated = [
        other for other in other_owners if span.thread not in other.callers and other.thread not in span.callers
    ]
    if span.cause is Cause.COMMAND and any(other.cause is Cause.EDIT or other.meant for other in unrelated):
        before = versions.unknown_file()  # A killed edit may or may not have written the file before the command did.
    return Change(
        found.path,
        before,
        after,
        span.cause,
        span.during,
        others=tuple(map(_in_words, unrelated)) if span.cause is Cause.COMMAND else (),
        old_inode=found.old.inode if found.old else None,
        new_inode=found.new.inode if found.new else None,
        arrived=is_old and span.cause is Cause.COMMAND,
        old_time=found.old.changed if found.old else 0,
        span=span.id,
        noticed=noticed,
    )


def _in_words(other: Span) -> str:
    title = other.turn and other.turn.title
    return f"{other.during} in another thread" + (f", for the prompt {coded(title)}" if title else "")


def _is_older(found: _Found, began: float) -> bool:
    """Return whether another file, which existed before `began`, has come to this path. A move keeps the mtime."""
    status = found.status
    if status is None or found.new is None or (found.old and found.old.inode == found.new.inode):
        return False
    born = versions.born_at(found.path, status)
    return min(status.st_mtime, born or status.st_mtime) < began - versions.clock_error(status)
