"""Which changes are the two ends of one move, so that an undo never takes a file away without putting it back."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import attrs

from acptree.project.records import Change
from acptree.project.versions import Version, digest_of, same_bytes, unknown_file
from acptree.supervision.paths import is_within

EMPTY = digest_of(b"")
# A line that has left more files than this says nothing of where it went.
_MOST_SOURCES = 20
# This many lines in common are no accident.
_ENOUGH_COMMON_LINES = 3


def moves(changes: Iterable[Change]) -> dict[Change, Change]:
    """Map each change that put a moved file in place to the change of the path that the file came from."""
    by_span: dict[str, list[Change]] = {}
    for change in changes:
        by_span.setdefault(change.span, []).append(change)
    found = {}
    for together in by_span.values():
        vacated = [each for each in together if each.before and each.before.digest and each.old_inode != each.new_inode]
        by_inode = {each.old_inode: each for each in vacated}
        deleted = [(each.before.digest, each) for each in vacated if each.before and each.after is None]
        counts = Counter(digest for digest, _ in deleted)
        by_digest = {digest: each for digest, each in deleted if counts[digest] == 1}
        taken = set()
        for change in together:
            if not (change.after and change.after.digest) or change.old_inode == change.new_inode:
                continue
            source = by_inode.get(change.new_inode)
            # A new file can get the inode of one that was just deleted. If the old bytes are unknown, it is a move.
            is_unknown = source is not None and source.before == unknown_file()
            if not (source and (change.arrived or is_unknown or same_bytes(source.before, change.after))):
                source = by_digest.get(change.after.digest)
            if change.after.digest == EMPTY and not change.arrived:
                continue  # All empty files look alike.
            if source and source.path != change.path and source.id not in taken:
                found[change] = source
                taken.add(source.id)
    return found


def folder_moves(changes: Iterable[Change]) -> dict[Change, Change]:
    """Return the same as `moves`, for the folders whose files are followed."""
    folders = [each for each in changes if each.is_of_folder]
    gone = {(each.span, each.old_inode): each for each in folders if each.after is None}
    arrivals = (each for each in folders if each.arrived and each.new_inode and each.before is None)
    return {each: gone[each.span, each.new_inode] for each in arrivals if (each.span, each.new_inode) in gone}


def as_renamed_folders(changes: list[Change]) -> list[Change]:
    """Return the changes, with a single one for each ignored folder that only got a name which is not ignored."""
    ignored = {
        (each.span, each.old_inode): each.before
        for each in changes
        if each.is_of_folder and each.old_inode and each.before and each.before.unread and each.after is None
    }
    if not ignored:
        return changes
    for change in changes.copy():
        folder = ignored.get((change.span, change.new_inode or 0))
        if folder and change.is_of_folder and change.before is None:
            inside = {each for each in changes if each is not change and is_within(each.path, change.path)}
            if (inside or change.arrived) and all(each.span == change.span and each.arrived for each in inside):
                renamed = attrs.evolve(change, after=folder)
                changes = [renamed if each is change else each for each in changes if each not in inside]
    return changes


def likely_moves(
    targets: Iterable[Change], sources: Iterable[Change], contents: Callable[[Version], bytes | None]
) -> Iterator[tuple[str, str]]:
    """Yield each path that has gained a text which left another path, together with that other path.

    The text may have been changed on the way.
    """

    def lines(version: Version | None) -> set[int]:
        data = contents(version) if version and version.has_bytes else None
        return {hash(line.strip()) for line in (data or b"").splitlines() if line.strip()}

    losses: list[tuple[str, int]] = []  # each path, with the number of lines that left it
    left_from: dict[int, list[int]] = {}  # by line, places in `losses`
    for source in sources:
        lost = lines(source.before) - lines(source.after)
        for line in lost:
            left_from.setdefault(line, []).append(len(losses))
        losses.append((source.path, len(lost)))
    distinctive = {line for line, found in left_from.items() if len(found) <= _MOST_SOURCES}
    if not distinctive:
        return
    for target in targets:
        gained = lines(target.after) - lines(target.before)
        in_common = Counter(place for line in gained & distinctive for place in left_from[line])
        for place, count in in_common.items():
            path, lost_count = losses[place]
            is_likely = count >= _ENOUGH_COMMON_LINES or 2 * count >= min(lost_count, len(gained))
            if is_likely and path != target.path:
                yield target.path, path
