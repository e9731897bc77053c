"""A prompt's blocks as one text for a model, and the slash command among them."""

import re
from typing import NamedTuple

from acptree.protocol.events import Block, Image, Link, Resource


def prompt_text(content: tuple[Block, ...]) -> str:
    """Join a prompt's blocks into one text. Images are left out, since every engine takes them apart from the text.

    Editors split one sentence around a mention, so a mention stays in its line. What it embeds follows the whole.
    """
    blocks = [block for block in content if block != "" and not isinstance(block, Image)]
    last_words = max((at for at, block in enumerate(blocks) if isinstance(block, str) and block.strip()), default=-1)
    words = [block if isinstance(block, str) else _mention(block.uri) for block in blocks[: last_words + 1]]
    text = ""
    for at, piece in enumerate(words):
        is_apart = not text or text[-1].isspace() or piece[0].isspace()
        if not is_apart:
            is_same_kind = isinstance(blocks[at - 1], str) == isinstance(blocks[at], str)
            text += "\n" if is_same_kind else " "
        text += piece
    following = [block for at, block in enumerate(blocks) if at > last_words or isinstance(block, Resource)]
    return text + "".join(map(as_text, following))


def as_text(block: Block) -> str:
    """Return one block as text. A link or a resource gets lines of its own."""
    match block:
        case str():
            return block
        case Link(uri):
            return f"\n{_mention(uri)}\n"
        case Resource(uri, mime_type, str(text)):
            return f"\n[Embedded Context] {uri} ({mime_type or 'text/plain'}){_lines(uri)}\n{text}\n"
        case Resource(uri, mime_type, None, blob):
            size = len((blob or "").rstrip("=")) * 3 // 4
            return f"\n[Embedded Context] {uri} ({mime_type or 'application/octet-stream'}, {size} bytes)\n"
    return ""


def _mention(uri: str) -> str:
    return f"[Context] {uri}{_lines(uri)}"


def _lines(uri: str) -> str:
    selected = re.search(r"#L(\d+)[:-]L?(\d+)$", uri)
    return f", lines {selected[1]} to {selected[2]}" if selected else ""


class SlashCommand(NamedTuple):
    name: str
    argument: str  # as it was typed, with each mention as its address
    attached: tuple[Block, ...]  # the blocks before the command, and the mentions and images after it


def slash_command(content: tuple[Block, ...]) -> SlashCommand | None:
    """Return the slash command in a prompt, or None if it has none.

    A command begins the prompt, or else its last text: some editors put the project's rules in a block before it.
    """
    texts = [(at, block) for at, block in enumerate(content) if isinstance(block, str) and block.strip()]
    if not texts:
        return None
    start, text = texts[0]
    if not (text.lstrip().startswith("/") and all(isinstance(block, str) for block in content[:start])):
        start, text = texts[-1]
        if not text.startswith("/"):
            return None
        # A text that follows words and then a mention only goes on with their sentence.
        if len(texts) > 1 and not isinstance(content[start - 1], str) and texts[-2][1].endswith(" "):
            return None
    typed = content[start:]
    line = prompt_text(tuple(f" {block.uri} " if isinstance(block, Link | Resource) else block for block in typed))
    found = re.match(r"\s*/(\S+)", line)
    before = (block for block in content[:start] if not isinstance(block, str) or block.strip())
    attached = (*before, *(block for block in typed if not isinstance(block, str)))
    return SlashCommand(found[1], line[found.end() :].strip(), attached) if found else None
