"""Which changes are the two ends of one move, so that an undo never takes a file away without putting it back."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from acptree.project.records import Change
from acptree.project.versions import Version, same_bytes

# A line that has left more files than this says nothing of where it went.
_MOST_SOURCES = 20


def moves(changes: Iterable[Change]) -> dict[Change, Change]:
    """For each change that put a moved file in place, the change of the path that the file came from."""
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
            # A new file can get the inode of one that was just deleted.
            if not (source and (change.arrived or same_bytes(source.before, change.after))):
                source = by_digest.get(change.after.digest)
            if source and source.path != change.path and source.id not in taken:
                found[change] = source
                taken.add(source.id)
    return found


def likely_moves(
    targets: Iterable[Change], sources: Iterable[Change], contents: Callable[[Version], bytes | None]
) -> Iterator[tuple[str, str]]:
    """Each path that has got most of a text which left another, and that other. It may have been changed on the way."""

    def lines(version: Version | None) -> set[int]:
        data = contents(version) if version and version.has_bytes else None
        return set(map(hash, (data or b"").splitlines()))

    texts: list[tuple[str, set[int]]] = []
    left_from: dict[int, list[int]] = {}  # by line, places in `texts`
    for source in sources:
        before = lines(source.before)
        for line in before - lines(source.after):
            left_from.setdefault(line, []).append(len(texts))
        texts.append((source.path, before))
    telling = {line for line, found in left_from.items() if len(found) <= _MOST_SOURCES}
    for target in targets if telling else ():
        after = lines(target.after)
        arrived = (after - lines(target.before)) & telling
        for place in {place for line in arrived for place in left_from[line]}:
            path, before = texts[place]
            if path != target.path and 2 * len(before & after) >= min(len(before), len(after)):
                yield target.path, path
