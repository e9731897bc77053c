"""How `ps` and `threads` word what they both show."""

import os
from itertools import pairwise

from acptree.protocol.text import printable

STYLES = {"working": "green", "waiting": "bold yellow", "starting": "yellow", "stopping": "yellow"}
STYLES |= {"down": "red", "dropped": "red", "asleep": "dim", "stored": "dim"}
# pi's ids begin with the time, and this much of one changes every millisecond.
SHORT_ID = 13


def short_ids(ids: list[str]) -> dict[str, str]:
    """A prefix of each that no other has."""
    lengths = dict.fromkeys(ids, SHORT_ID)
    for pair in pairwise(sorted(lengths)):
        for each in pair:
            lengths[each] = max(lengths[each], len(os.path.commonprefix(pair)) + 1)  # noqa: RUF071 (ids are no paths)
    return {each: each[:length] for each, length in lengths.items()}


def short_path(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path[len(home) :] if (path + os.sep).startswith(home + os.sep) else path


def age(seconds: float) -> str:
    unit, size = next((unit for unit in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= 2 * unit[1]), ("s", 1))
    return f"{max(0, seconds) // size:.0f}{unit}"


def one_line(text: object) -> str:
    return " ".join(printable(text).split())
