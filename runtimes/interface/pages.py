"""The pages of a list of stored threads."""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import attrs

from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.supervision.blocking import off_loop

PAGE_SIZE = 50


class Listed(NamedTuple):
    """A thread's place in a list. `describe` is called only for a page that reaches it, and may leave it out."""

    updated: float
    key: str
    describe: Callable[[], ThreadInfo | None]


def listed(thread: ThreadInfo) -> Listed:
    return Listed(thread.updated or 0, thread.id, lambda: thread)


class Pages:
    """A list of threads, newest first. A cursor is the place of a row, so threads that come or go shift nothing."""

    def __init__(self, find: Callable[[str | None], Awaitable[Iterable[Listed]]]) -> None:
        self._find = find
        # A project and its threads, as found for a first page. Looking again for each later one would be quadratic.
        self._kept: tuple[str | None, list[Listed]] | None = None

    def forget(self) -> None:
        self._kept = None

    async def page(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        after = None if cursor is None else _place_in(cursor)
        if after is None or self._kept is None or self._kept[0] != cwd:
            self._kept = (cwd, sorted(await self._find(cwd), key=_place))
        found = self._kept[1]
        if after:
            found = found[: bisect_left(found, after, key=_place)]
        rows, following = await off_loop(_describe, found)
        if following is None:
            self.forget()
        # Editors match threads to a project by the very path that they asked with.
        return [attrs.evolve(row, cwd=cwd or row.cwd) for row in rows], following


def _describe(oldest_first: list[Listed]) -> tuple[list[ThreadInfo], str | None]:
    rows: list[ThreadInfo] = []
    cursor = None
    for each in reversed(oldest_first):
        row = each.describe()
        if row:
            if len(rows) == PAGE_SIZE:
                return rows, cursor
            rows.append(attrs.evolve(row, updated=each.updated))
            cursor = f"{each.updated!r}:{each.key}"
    return rows, None


def _place(each: Listed) -> tuple[float, str]:
    return each.updated, each.key


def _place_in(cursor: str) -> tuple[float, str]:
    updated, _, key = cursor.partition(":")
    with suppress(ValueError):
        if key:
            return float(updated), key
    raise invalid_params(f"{cursor!r:.100} is not a cursor from session/list.")
