"""Finding damage in an agent's own file of a thread. Claude Code and Codex pass over such a line in silence."""

from collections.abc import Iterable
from contextlib import suppress

from acptree.protocol.jsonrpc.framing import BadFrame, decode

DAMAGED = (
    "{title} cannot read a part of this thread, so turns may be missing here and for the model.\n"
    "Line {line} of {file} is damaged. `acptree threads show {thread}` prints the turns that acptree has stored itself."
)


def damage_in(files: Iterable[str], title: str, thread_id: str) -> str | None:
    """Return the warning about the first line that is no JSON, if there is one. This blocks."""
    for file in files:
        with suppress(OSError), open(file, "rb") as lines:  # The agent itself reports a file that it cannot open.
            for number, line in enumerate(lines, 1):
                if line.strip() and not _is_a_record(line):
                    return DAMAGED.format(title=title, line=number, file=file, thread=thread_id)
    return None


def _is_a_record(line: bytes) -> bool:
    try:
        return isinstance(decode(line, "replace"), dict)
    except BadFrame:
        return False
