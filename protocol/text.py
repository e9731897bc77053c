"""Preparing text from tools, engines and users for an editor, which shows it as Markdown, or for a terminal."""

import os
import re

from acptree.protocol.jsonrpc.framing import whole_characters

TITLE_LENGTH = 80

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BOX_DRAWING = re.compile("[\u2500-\u257f]")


def fenced(text: str) -> str:
    """A code block that `text` cannot close."""
    fence = "`" * (1 + max(map(len, re.findall("`{3,}", text)))) if "```" in text else "```"
    return f"{fence}\n{text.rstrip()}\n{fence}"


def coded(text: str, most: int = TITLE_LENGTH) -> str:
    """Code within a sentence, which `text` cannot end."""
    line = printable(" ".join(text[: 4 * most].split())).replace("`", "'")
    return f"`{line[:most]}…`" if len(line) > most else f"`{line}`"


def quoted(text: str) -> str:
    """Words of ours among the agent's."""
    return "".join(f"> {line}\n" for line in text.strip().split("\n"))


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text else text


def printable(text: object) -> str:
    """Text for a terminal, which cannot move the cursor or rewrite the question that a person is about to answer."""
    return _CONTROLS.sub("", without_escapes(whole_characters(str(text))))


def from_terminal(text: str) -> str:
    """Text that was written for a terminal: no colours, and drawings kept in their shape."""
    text = without_escapes(text)
    return fenced(text) if _BOX_DRAWING.search(text) else text


def title_from(text: str) -> str:
    return " ".join(text.split(maxsplit=TITLE_LENGTH)[:TITLE_LENGTH])[:TITLE_LENGTH].rstrip()


def is_path(text: str) -> bool:
    """Whether the system can be asked about a path that was read from a file or from an engine."""
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False
