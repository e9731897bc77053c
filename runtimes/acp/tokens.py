"""Where the text of a token is in an ACP agent's message, whichever way the agent spells its JSON."""

import re
from contextlib import suppress

from acptree.protocol.jsonrpc.framing import BadFrame, decode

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
