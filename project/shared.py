"""What the threads of one process share: the store, and the trees that they follow."""

import threading
from collections import Counter
from collections.abc import Iterable
from typing import ClassVar, Self

from acptree.project.places import Places
from acptree.project.store import Store
from acptree.project.tree import Tree


class Shared:
    _open: ClassVar[dict[Places, Self]] = {}
    _changing: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, places: Places) -> None:
        for folder in (places.state, places.journal, places.locks):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.store = Store(places.database)
        self._places = places
        self._holders = 0
        self._trees: dict[str, Tree] = {}
        self._followers: Counter[str] = Counter()

    @classmethod
    def take(cls, places: Places) -> Self:
        with cls._changing:
            if places not in cls._open or cls._open[places].store.is_gone:
                cls._open[places] = cls(places)
            cls._open[places]._holders += 1
            return cls._open[places]

    def give_back(self) -> None:
        with self._changing:
            self._holders -= 1
            if not self._holders:
                self.store.close()
                if self._open.get(self._places) is self:
                    del self._open[self._places]

    def follow(self, roots: Iterable[str]) -> dict[str, Tree]:
        with self._changing:
            trees = {root: self._trees.setdefault(root, Tree(root)) for root in roots}
            self._followers.update(trees.keys())
            return trees

    def unfollow(self, roots: Iterable[str]) -> None:
        for root in roots:
            with self._changing:
                self._followers[root] -= 1
                unwanted = None if self._followers[root] else self._trees.pop(root)
            if unwanted:
                unwanted.close()
