"""Content blocks, between our vocabulary and pi's."""

import re
from typing import Any

from acptree.protocol.events import Block, Image, Link, Resource
from acptree.protocol.framing import Json


def to_prompt(content: tuple[Block, ...]) -> Json:
    """The `message` and `images` of a prompt command."""
    text = "".join(map(_as_text, content))
    images = [{"type": "image", "data": b.data, "mimeType": b.mime_type} for b in content if isinstance(b, Image)]
    # pi takes a command only from the very start, and editors keep a space that was typed before it.
    message = text.lstrip() if text.lstrip().startswith("/") else text
    return {"message": message, **({"images": images} if images else {})}


def _as_text(block: Block) -> str:
    match block:
        case str():
            return block
        case Link(uri):
            return f"\n[Context] {uri}{_lines(uri)}\n"
        case Resource(uri, mime_type, str(text)):
            return f"\n[Embedded Context] {uri} ({mime_type or 'text/plain'}){_lines(uri)}\n{text}\n"
        case Resource(uri, mime_type, None, blob):
            size = len((blob or "").rstrip("=")) * 3 // 4
            return f"\n[Embedded Context] {uri} ({mime_type or 'application/octet-stream'}, {size} bytes)\n"
    return ""


def _lines(uri: str) -> str:
    selected = re.search(r"#L(\d+)[:-]L?(\d+)$", uri)
    return f", lines {selected[1]} to {selected[2]}" if selected else ""


def blocks_of(content: Any) -> tuple[str | Image, ...]:
    """The text and images of a message or of a tool's result."""
    blocks: list[str | Image] = []
    for block in content if isinstance(content, list) else [{"type": "text", "text": content}]:
        match block:
            case {"type": "text", "text": str(text)} if text:
                blocks.append(text)
            case {"type": "image", "data": str(data), "mimeType": str(mime_type)}:
                blocks.append(Image(data, mime_type))
    return tuple(blocks)


def text_of(content: Any) -> str:
    return "\n".join(block for block in blocks_of(content) if isinstance(block, str))
