"""An ACP agent's tokens: where their text is, however it spells its JSON, and the characters that they split."""

import re
from contextlib import suppress
from typing import Any

from acptree.protocol.jsonrpc.framing import BadFrame, decode, whole_characters

# The chunks of a user's message are its blocks, which stay apart.
TOKENS = ("agent_message_chunk", "agent_thought_chunk")
LONGEST_TOKEN = 4096

_TEXT = re.compile(rb'"text"\s*:\s*"((?:[^"\\]|\\.)*)"')


def around_text(frame: bytes) -> tuple[bytes, bytes] | None:
    if len(frame) > LONGEST_TOKEN or b'_chunk"' not in frame:
        return None
    texts = list(_TEXT.finditer(frame))
    with suppress(BadFrame):
        match decode(frame):
            case {
                "method": "session/update",
                "params": {"update": {"sessionUpdate": kind, "content": {"type": "text", "text": str()}}},
            } if kind in TOKENS and len(texts) == 1:
                return frame[: texts[0].start(1)], frame[texts[0].end(1) :]
    return None


class SplitCharacters:
    """A provider can split a surrogate pair, whose first half must then wait for the next token of its message."""

    def __init__(self) -> None:
        self._halves: dict[tuple[str, str, str], str] = {}

    def mend(self, params: Any) -> None:
        """Leave only whole characters in the params of a `session/update`, if it is a token."""
        match params:
            case {"update": {"sessionUpdate": kind, "content": {"text": str(text)} as token} as update} if (
                kind in TOKENS
            ):
                message = (str(params.get("sessionId")), kind, str(update.get("messageId")))
                half = self._halves.pop(message, "")
                # Where messages have no ids, a half that ended one must not begin the next.
                if "\udc00" <= text[:1] <= "\udfff" or not text:
                    text = half + text
                if "\ud800" <= text[-1:] <= "\udbff":
                    self._halves[message] = text[-1]
                    text = text[:-1]
                token["text"] = whole_characters(text)
