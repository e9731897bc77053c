"""Which changes may have brought in the only copy of something, which an undo must then not take away."""

from collections.abc import Collection

from acptree.project import known, versions
from acptree.project.paths import folders_of
from acptree.project.records import Change
from acptree.project.store import Store
from acptree.project.versions import Kind, same_bytes


def doubtful_arrivals(
    store: Store, changes: list[Change], moved: Collection[Change], needs: dict[str, set[str]]
) -> set[int]:
    """Return the ids of the changes that brought in an older file of which no other copy is known.

    If the undo will put such a copy back, that path is added to the file's `needs` instead.
    """
    files = [each for each in changes if each not in moved and _digest(each)]
    folders = _files_of_arrived_folders(changes, files)
    in_folders = {each for inside in folders for each in inside}
    arrivals = [each for each in files if each.arrived or each in in_folders]
    if not arrivals:
        return set()
    changed = {each.path for each in changes}
    digests = set(map(_digest, arrivals))
    with store.reading() as database:
        elsewhere = [path for path in known.paths_with(database, digests) if path not in changed]
    safe = {version.digest for version in map(versions.version_on_disk, elsewhere) if version}
    # A file of such a folder that the same command has rewritten looks new, and is not.
    safe |= _made_by(changes) - {_digest(each) for each in in_folders if not each.arrived}
    restored = {each.before.digest: each.path for each in reversed(changes) if each.before}
    doubtful = set()
    for each in arrivals:
        if _digest(each) in safe:
            continue
        if restored.get(_digest(each), each.path) == each.path:
            doubtful.add(each.id)
        else:
            needs.setdefault(each.path, set()).add(restored[_digest(each)])
    for inside in folders:
        if any(each.id in doubtful for each in inside):
            doubtful.update(each.id for each in inside)
    return doubtful


def _digest(change: Change) -> str:
    """Return the digest of the file that a change has left, or an empty string if it left none that is kept."""
    after = change.after
    return after.digest if after and after.kind is Kind.FILE and after.has_bytes else ""


def _files_of_arrived_folders(changes: list[Change], files: list[Change]) -> list[list[Change]]:
    """Return the files that came with each older folder that was moved in from where the journal does not look."""
    vacated = {each.old_inode for each in changes if each.is_of_folder and each.before and not each.before.unread}
    found: dict[tuple[str, str], list[Change]] = {
        (each.span, each.path): []
        for each in changes
        if each.is_of_folder and each.arrived and each.new_inode not in vacated
    }
    if not found:
        return []
    for change in files:
        for folder in folders_of(change.path):
            if (change.span, folder) in found:
                found[change.span, folder].append(change)
    return list(found.values())


def _made_by(changes: list[Change]) -> set[str]:
    """Return the digests of the bytes that these changes made themselves, judging by the span that first has them."""
    first: dict[str, list[Change]] = {}
    for change in changes:
        if not change.after:
            continue
        together = first.setdefault(change.after.digest, [])
        if not together or together[0].span == change.span:
            together.append(change)
    made = set()
    for digest, together in first.items():
        # A new hard link is an old file too, but its bytes were written under the name that it already had.
        written = {each.new_inode for each in together if not (each.arrived or same_bytes(each.before, each.after))}
        if all(each.new_inode in written for each in together):
            made.add(digest)
    return made
