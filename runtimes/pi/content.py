"""Content blocks, between our vocabulary and pi's."""

import json
from contextlib import suppress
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


def provider_error(error: object) -> str:
    """pi reports a provider's refusal as its status and its whole JSON body, of which a person needs the message."""
    text = str(error or "no reason was given")
    status, brace, body = text.partition("{")
    with suppress(ValueError, RecursionError):
        match json.loads(brace + body):
            case {"error": {"message": str(message), **rest}} | {"message": str(message), **rest}:
                # Gateways put the real cause in further fields, beside a message that says nothing.
                if not any(isinstance(value, dict | list) for value in rest.values()):
                    return f"{status}{message}"
    return text
