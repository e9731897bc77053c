"""Mending a session file, and keeping it on a thread's own branch. All of it blocks, and raises OSError.

pi reads a file from its newest entry back through each `parentId`, and stops in silence at one that is missing. The
order of the other lines does not matter to it, so a repair only adds lines, and never changes one that is there.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acptree.protocol.identity import NAME
from acptree.protocol.jsonrpc.framing import Json, encode
from acptree.runtimes.pi import session_files
from acptree.runtimes.pi.other_writers import Additions, branch_to, has_messages, has_news, has_turns, without
from acptree.runtimes.pi_rpc.entries import by_id
from acptree.state.files import write_private

Tree = dict[str, Json]

LOST = f"{NAME}-lost"  # the type of an entry that stands in for one which cannot be read
_ENTRY_START = re.compile(rb'\{"type":"')


def put_header(path: str, header: Json, entries: list[Json]) -> None:
    """Begin a file with a header and these entries. Whatever it held follows them."""
    held = b""
    with suppress(FileNotFoundError):
        held = Path(path).read_bytes()
    if held and not held.endswith(b"\n"):
        held += b"\n"
    write_private(Path(path), b"".join(encode(entry) + b"\n" for entry in (header, *entries)) + held)


def restore(path: str, header: Json, held: list[Json], leaf: str) -> bool:
    """Give a file the entries that a process has `held`, and have it end on `leaf`. Returns whether it lacked any."""
    tree = session_files.links(path)
    missing = [entry for key, entry in by_id(held).items() if key not in tree]
    found = session_files.header(path)
    if found is None or found.id != header["id"]:
        put_header(path, header, missing)
    elif missing:
        session_files.append(path, missing)
    else:
        return False
    if (session_files.last_entry(path) or {}).get("id") != leaf:
        session_files.continue_from(path, leaf)
    return True


def bridge_gaps(path: str, tree: Tree) -> None:
    """Join each entry whose parent cannot be read to the one before it, if there is one."""
    if not any(_lacks_parent(link, tree) for link in tree.values()):
        return
    newest = next(reversed(tree))
    salvaged = by_id(list(_glued_entries(path)))
    added: list[Json] = []
    previous = None
    for key, link in list(tree.items()):
        entry = link
        while _lacks_parent(entry, tree) and entry["parentId"] in salvaged:
            entry = salvaged[entry["parentId"]]
            tree[entry["id"]] = entry
            added.append(entry)
        # pi would follow a circle for ever.
        if _lacks_parent(entry, tree) and entry not in branch_to(tree, previous):
            stand_in = _stand_in(entry["parentId"], previous)
            tree[stand_in["id"]] = stand_in
            added += [stand_in, *_orphaned_results(path, tree, entry)]
        previous = key
    if added:
        marker = session_files.marker(newest)
        session_files.append(path, [*added, marker])
        tree[marker["id"]] = marker


def has_new_gap(tree: Tree, leaf: str | None) -> bool:
    """Return whether a gap has been bridged since the thread stood at `leaf`, or else since its last message.

    That may have been done for a fork, or for a load that then failed, and neither has told this thread.
    """
    for key, link in reversed(tree.items()):
        if link.get("customType") == LOST:
            return True
        if key == leaf or (leaf not in tree and link.get("type") == "message"):
            break
    return False


def _lacks_parent(link: Json, tree: Tree) -> bool:
    return isinstance(link.get("parentId"), str) and link["parentId"] not in tree


def _stand_in(key: str, parent: str | None) -> Json:
    return {**session_files.marker(parent), "id": key, "customType": LOST}


def _orphaned_results(path: str, tree: Tree, first: Json) -> Iterator[Json]:
    """Yield stand-ins for the tool results that follow a lost entry. Providers refuse a result without its call."""
    link: Json | None = first
    while link and "at" in link:
        match next(session_files.entries(path, link["at"]), None):
            case {"id": str(key), "parentId": str(parent), "message": {"role": "toolResult"}}:
                yield _stand_in(key, parent)
            case _:
                return
        later = (each for each in tree.values() if each.get("at", 0) > first["at"])
        link = next((each for each in later if each.get("parentId") == key), None)


def _glued_entries(path: str) -> Iterator[Json]:
    """Yield the entries that pi has written straight after half a line."""
    with open(path, "rb") as file:
        for line in file:
            if session_files.parsed(line) is not None:
                continue
            for start in _ENTRY_START.finditer(line, 1):
                entry = session_files.parsed(line[start.start() :])
                if entry and "parentId" in entry:
                    yield entry
                    break


def end_of_turn(tree: Tree, leaf: str) -> str:
    """Return the last message of a turn that began at `leaf`, and whose end was never noted.

    Where two messages follow the same one, the first to be written is the turn's and the other a stale terminal's.
    """
    below = {leaf}
    for key, link in tree.items():
        if str(link.get("parentId")) not in below:
            continue
        if link.get("type") == "message":
            leaf = key
            below.clear()
        below.add(key)
    return leaf


def keep_to_branch(path: str, tree: Tree, leaf: str) -> Additions:
    """Have pi go on from `leaf`, or from what others have added to it, and return those additions as links."""
    keys = list(tree)
    # An undo or a choice of branch may have come after the thread was last noted.
    ours = [key for key in keys[keys.index(leaf) :] if key == leaf or tree[key].get("customType") == NAME]
    own_branch = branch_to(tree, ours[-1])
    newest_branch = branch_to(tree, keys[-1])
    left_out = without(own_branch, newest_branch)
    theirs = without(newest_branch, own_branch)
    if not left_out or (has_news(theirs) and not has_turns(left_out)):
        return Additions(theirs)
    below = [ours[-1]]
    known = set(below)
    for key, link in tree.items():
        if isinstance(link.get("parentId"), str) and link["parentId"] in known:
            below.append(key)
            known.add(key)
    session_files.continue_from(path, below[-1])
    return Additions(without(branch_to(tree, below[-1]), own_branch), diverged=has_messages(theirs))
