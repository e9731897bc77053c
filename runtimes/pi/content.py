"""Content blocks, between our vocabulary and pi's."""

from typing import Any

from acptree.protocol.events import Block, Image
from acptree.protocol.framing import Json
from acptree.runtimes.context import as_text


def to_prompt(content: tuple[Block, ...]) -> Json:
    """The `message` and `images` of a prompt command."""
    text = "".join(map(as_text, content))
    images = [{"type": "image", "data": b.data, "mimeType": b.mime_type} for b in content if isinstance(b, Image)]
    # pi takes a command only from the very start, and editors keep a space that was typed before it.
    message = text.lstrip() if text.lstrip().startswith("/") else text
    return {"message": message, **({"images": images} if images else {})}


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
