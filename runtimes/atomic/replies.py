"""Reading Atomic's answers to the commands that only some of its versions have."""

from acptree.protocol.framing import Json
from acptree.runtimes.pi.link import Refused


def is_unknown_command(refusal: Refused) -> bool:
    """Atomic does not say which version it is, so this is how a missing feature shows."""
    return refusal.message.startswith("Unknown command")


def rows(data: Json, key: str) -> list[Json]:
    listed = data.get(key)
    return [row for row in listed if isinstance(row, dict)] if isinstance(listed, list) else []
