"""The entries of a stored thread, which form a tree. No I/O."""

from acptree.protocol.jsonrpc.framing import Json


def by_id(entries: list[Json]) -> dict[str, Json]:
    return {entry["id"]: entry for entry in entries if isinstance(entry.get("id"), str)}


def branch(everything: list[Json]) -> list[Json]:
    """Return the entries from the root to the newest one.

    That includes what a compaction has dropped from the context.
    """
    tree = by_id(everything)
    return ancestry(tree, next(reversed(tree))) if tree else everything  # The format's first version had no tree.


def ancestry(tree: dict[str, Json], tip: str) -> list[Json]:
    """Return the entries that lead to `tip`, which are taken out of `tree`."""
    path = [tree.pop(tip)]
    while True:
        parent = path[-1].get("parentId")
        if not (isinstance(parent, str) and parent in tree):
            break
        path.append(tree.pop(parent))
    return path[::-1]
