"""MCP's tools, results and questions in our vocabulary."""

import base64
import json
import mimetypes
import tempfile

from acptree.protocol.events import Image
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.bridge import BridgedTool, Result

# As much as pi lets a tool of its own put into the model's context.
LONGEST_TEXT = 50_000
# A provider refuses a conversation with any other image in it, from then on.
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Overflow:
    """Private files for what does not fit into a result, where the model's other tools can read them."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def save(self, data: bytes, mime_type: str) -> str:
        """Says where it is, or why it is not."""
        try:
            self._folder = self._folder or tempfile.TemporaryDirectory("", "acptree-mcp-", ignore_cleanup_errors=True)
            descriptor, path = tempfile.mkstemp(mimetypes.guess_extension(mime_type), dir=self._folder.name)
            with open(descriptor, "wb") as file:
                file.write(data)
        except OSError as error:
            return f"could not be saved: {error}"
        return f"saved in {path}"

    def discard(self) -> None:
        if self._folder:
            self._folder.cleanup()


def tool_from(listed: Json) -> BridgedTool:
    # Providers refuse a schema that is not plainly an object's, and with it every request of the thread.
    given = {key: value for key, value in listed["inputSchema"].items() if value is not None}
    schema = {"properties": {}, **given, "type": "object"}
    return BridgedTool(listed["name"], listed.get("description") or listed.get("title") or listed["name"], schema)


def result_from(answer: Json, overflow: Overflow) -> Result:
    blocks = [_block(each, overflow) for each in answer.get("content", ())]
    texts = [block for block in blocks if isinstance(block, str)]
    if not texts and "structuredContent" in answer:
        texts = [json.dumps(answer["structuredContent"], ensure_ascii=False)]
        blocks += texts
    whole = "\n".join(texts)
    if len(whole) > LONGEST_TEXT:
        saved = overflow.save(whole.encode(errors="replace"), "text/plain")
        half = LONGEST_TEXT // 2
        cut = f"{whole[:half]}\n[{len(whole) - LONGEST_TEXT} characters left out. The whole: {saved}]\n{whole[-half:]}"
        blocks = [cut, *(block for block in blocks if isinstance(block, Image))]
    return Result(tuple(filter(None, blocks)) or ("(no output)",), failed=answer.get("isError") is True)


def _block(block: Json, overflow: Overflow) -> str | Image:
    match block.get("resource", block):
        case {"text": str(text)}:
            return text
        case {"data": str(data)} | {"blob": str(data)} as binary:
            mime_type = binary.get("mimeType", "application/octet-stream")
            if mime_type in IMAGE_TYPES:
                return Image(data, mime_type)
            try:
                return f"[{mime_type} {overflow.save(base64.b64decode(data), mime_type)}]"
            except ValueError:
                return f"[{mime_type} that is not valid base64]"
        case {"uri": str(uri)} as link:
            return " ".join(filter(None, (f"[Resource {uri}]", link.get("name"), link.get("description"))))
    return f"[Content of the unknown type {block.get('type')}]"
