"""Content blocks, between our vocabulary and pi's."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from acptree.protocol.events import Block, Image, Resource
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.prompt_text import as_text, prompt_text, slash_command

# `session.mjs` takes what follows this off a command, and puts it back once pi has expanded that.
ATTACHED = "\n\n[Sent with the command]\n"
_SKILL = re.compile(r'<skill name="([^"]+)" location=.*?(?:\n</skill>|\Z)', re.DOTALL)
# Node names the file if it could not be opened, and not if a write failed.
_NOT_STORED = re.compile(r"E[A-Z]+: [^,]+, (write|open '.*\.jsonl')")


def to_prompt(content: tuple[Block, ...], commands: Mapping[str, str]) -> Json:
    """Return the `message` and `images` of a prompt command.

    `commands` has the source of each one that pi knows, by name.

    pi takes a command only from the very start, and only a space ends its name.
    """
    found = slash_command(content)
    if found is None or found.name not in commands:
        message = prompt_text(content)
    elif commands[found.name] == "extension":
        # Its handler gets the text, and the model never does.
        embedded = "".join(as_text(block) for block in found.attached if isinstance(block, Resource))
        message = f"/{found.name} {found.argument}{embedded}".rstrip()
    else:
        attached = "\n".join(filter(None, (as_text(block).strip("\n") for block in found.attached)))
        message = f"/{found.name} {found.argument}"
        if attached:
            message += ATTACHED + attached
    images = [{"type": "image", "data": b.data, "mimeType": b.mime_type} for b in content if isinstance(b, Image)]
    return {"message": message, **({"images": images} if images else {})}


def blocks_in(message: Json) -> tuple[str | Image, ...]:
    """Return the text and images of a message or of a tool's result."""
    blocks: list[str | Image] = []
    for block in parts_of(message):
        match block.get("type") if isinstance(block, dict) else None, block:
            case "text", _ if isinstance(block.get("text"), str) and block["text"]:
                blocks.append(block["text"])
            case "image", {"data": str(data), "mimeType": str(mime_type)}:
                blocks.append(Image(data, mime_type))
    return tuple(blocks)


def parts_of(message: Json) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def text_in(message: Json) -> str:
    return "\n".join([block for block in blocks_in(message) if isinstance(block, str)])


def as_typed(stored: str) -> str:
    """Return a stored prompt with a skill's command in the place of its expansion, for a title."""
    skill = _SKILL.match(stored)
    if skill is None:
        return stored
    # What the editor attached, and our remarks, follow the argument in brackets.
    argument = stored[skill.end() :].partition("\n\n[")[0].strip()
    return f"/skill:{skill[1]} {argument}".rstrip()


def answer_failure(failed: Json) -> Failure:
    """Return why an answer ended in an error. pi reports a failure to write its session file as the model's."""
    cause = provider_error(failed)
    if _NOT_STORED.fullmatch(cause):
        return Failure("system", f"The thread's file could not be written: {cause}")
    return Failure("provider", f"The model failed: {cause}")


def provider_error(failed: Json) -> str:
    """Return why the model failed.

    pi reports a provider's refusal as its status and its whole JSON body, of which a person needs the message.
    """
    text = str(failed.get("errorMessage") or "no reason was given")
    status, brace, body = text.partition("{")
    with suppress(ValueError, RecursionError):
        match json.loads(brace + body):
            case {"error": {"message": str(message), **rest}} | {"message": str(message), **rest}:
                # Gateways put the real cause in further fields, beside a message that says nothing.
                if not any(isinstance(value, dict | list) for value in rest.values()):
                    return f"{status}{message}"
    return text
