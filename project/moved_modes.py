"""The modes that somebody has set on moved files and folders, which go back with them."""

from collections.abc import Iterator, Mapping

from acptree.project.records import Change
from acptree.project.versions import Version, same_bytes


class MovedModes:
    """Follows both ends of each move, which an undo reverses in either order. `sources` is as `moves` returns it."""

    def __init__(self, sources: Mapping[Change, Change]) -> None:
        self._sources = sources
        self._targets = {source: target for target, source in sources.items()}
        self._found: dict[Change, Version | None] = {}

    def after_reversing(self, change: Change, found: Version | None) -> Iterator[tuple[Change, int]]:
        """Note what was `found` at a change's path before it was reversed.

        If that completes a move whose target had been given another mode, yield the move's source with that mode.
        """
        self._found[change] = found
        for target in (change, self._targets.get(change)):
            if target is None or self._sources.get(target) not in self._found:
                continue
            there = self._found.get(target)
            if there and there != target.after and same_bytes(there, target.after):
                yield self._sources[target], there.mode
