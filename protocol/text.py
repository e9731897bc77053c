"""Preparing text from tools, engines and users for an editor, which shows it as Markdown, or for a terminal."""

import os
import re

from acptree.protocol.jsonrpc.framing import whole_characters

TITLE_LENGTH = 80

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BOX_DRAWING = re.compile("[\u2500-\u257f]")


def fenced(text: str) -> str:
    """Put `text` in a code block that it cannot close."""
    fence = "```"
    if fence in text:
        longest = max(map(len, re.findall("`{3,}", text)))
        fence = "`" * (longest + 1)
    return f"{fence}\n{text.rstrip()}\n{fence}"


def coded(text: str, most: int = TITLE_LENGTH) -> str:
    """Format `text` as code within a sentence, in such a way that it cannot end the code early."""
    line = printable(" ".join(text[: 4 * most].split())).replace("`", "'")
    return f"`{line[:most]}…`" if len(line) > most else f"`{line}`"


def quoted(text: str) -> str:
    """Format `text` as a block quote, which sets our words apart from the agent's."""
    return "".join(f"> {line}\n" for line in text.strip().split("\n"))


def without_escapes(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text else text


def printable(text: object) -> str:
    """Make text safe for a terminal, so that it cannot move the cursor or rewrite a question to the user."""
    return _CONTROLS.sub("", without_escapes(whole_characters(str(text))))


def from_terminal(text: str) -> str:
    """Adapt text that was written for a terminal: drop its colours, and keep its drawings in their shape."""
    text = without_escapes(text)
    return fenced(text) if _BOX_DRAWING.search(text) else text


def title_from(text: str) -> str:
    words = text.split(maxsplit=TITLE_LENGTH)[:TITLE_LENGTH]
    return " ".join(words)[:TITLE_LENGTH].rstrip()


def is_path(text: str) -> bool:
    """Return whether the system can be asked about a path that was read from a file or from an engine."""
    try:
        return b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        return False
