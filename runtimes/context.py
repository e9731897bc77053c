"""The links and embedded files of a prompt, as text for a model."""

import re

from acptree.protocol.events import Block, Link, Resource


def as_text(block: Block) -> str:
    """Nothing for an image, which every engine takes apart from the text."""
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
