"""What is done to a thread's file before a process or a replay reads it, when no process has the thread. It blocks."""

from attrs import Factory, define

from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.pi import repair, session_files
from acptree.runtimes.pi.file_check import Seen, look
from acptree.runtimes.pi.other_writers import has_news
from acptree.state.notes import Note

DIVERGED = (
    "Another pi wrote to this thread without having seen the latest turn here.\n"
    "Its turns are on a branch of their own, which /tree shows in pi's terminal."
)
DELETED = "This thread's file has been deleted.\nThe model no longer has the turns before this one."
BEGINNING_LOST = "The beginning of this thread's file is missing.\nThe model has only the turns that are left in {}."
END_LOST = "This thread's latest messages are missing from its file.\nThe model has only those that are left in {}."
GAPS = "Part of this thread's file could not be read.\nThe model has the turns around that part, which is still in {}."


@define
class Reopened:
    warnings: list[str] = Factory(list)
    added: list[Json] = Factory(list)  # what others have added to the thread's own branch
    seen: Seen | None = None
    leaf: str | None = None  # from which pi will go on


def reopen(note: Note) -> Reopened:
    """Make a file as whole as it can be by itself, and have pi go on from the thread's own branch."""
    path = note.file
    if not note.saved:
        return Reopened([DELETED] if note.leaf else [])
    found = Reopened()
    session_files.blank_byte_order_mark(path)
    if session_files.lacks_only_header(path):
        repair.put_header(path, session_files.new_header(note.id, note.cwd), [])
        found.warnings.append(BEGINNING_LOST.format(path))
    tree = session_files.links(path)
    repair.bridge_gaps(path, tree)
    if repair.has_new_gap(tree, note.leaf) and not found.warnings:
        found.warnings.append(GAPS.format(path))
    # A thread that has a file and is still noted as unused was cut off in its first turn.
    first = next(iter(tree), None) if note.unused else None
    leaf = note.leaf or first
    if leaf and leaf in tree:
        if note.working or not note.leaf:
            leaf = repair.end_of_turn(tree, leaf)
        added, diverged = repair.keep_to_branch(path, tree, leaf)
        if diverged:
            found.warnings.append(DIVERGED)
        if has_news(added):
            start = min(link.get("at", 0) for link in added)
            keys = {link["id"] for link in added}
            found.added = [entry for entry in session_files.entries(path, start) if str(entry.get("id")) in keys]
    elif note.leaf and not found.warnings:
        found.warnings.append(END_LOST.format(path))
    found.seen = look(path)
    found.leaf = session_files.newest_id(path)
    return found


def return_to_branch(path: str, leaf: str) -> bool:
    """Make an idle process's branch the newest one. Returns whether that leaves another's turns aside."""
    if session_files.newest_id(path) in (None, leaf):
        return False
    tree = session_files.links(path)
    return leaf in tree and repair.keep_to_branch(path, tree, leaf).diverged
