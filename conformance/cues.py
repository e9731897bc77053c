"""The suite's script: each prompt carries a key, which tells the model what to answer."""

import re
import secrets
from collections.abc import Iterable

import attrs

from acptree.conformance.model import Reply, Request, Step, Text
from acptree.conformance.model.scripts import steps_of

KEY = re.compile(r"cue-[0-9a-f]{10}")


@attrs.frozen
class Cue:
    key: str
    prompt: str
    replies: tuple[Reply, ...]  # one for each model call of the turn
    live: bool  # it goes to a real model, and `replies` are not used
    calls: list[Request] = attrs.Factory(list)

    def follows(self, earlier: "Cue") -> bool:
        """Whether the model had that prompt in the conversation when it got this one."""
        return any(earlier.key in message.text for call in self.calls for message in call.messages)


class Cues:
    """Answers by the newest key in the conversation, since agents merge user messages and add their own."""

    def __init__(self, *, has_tools: bool) -> None:
        self._cues: dict[str, Cue] = {}
        self._has_tools = has_tools

    def add(self, words: str, replies: tuple[Reply, ...], *, live: bool) -> Cue:
        key = f"cue-{secrets.token_hex(5)}"
        self._cues[key] = Cue(key, f"{words} ({key})", replies, live)
        return self._cues[key]

    def __call__(self, request: Request) -> Iterable[Step]:
        position = 0
        # An agent that has tools offers none when it only wants a title or a summary.
        for message in reversed(request.messages) if request.tools or not self._has_tools else ():
            keys = KEY.findall(message.text) if message.role == "user" else []
            if keys and (cue := self._cues.get(keys[-1])):
                cue.calls.append(request)
                return steps_of(cue.replies[position] if position < len(cue.replies) else "Done.", request)
            position += bool(message.calls)
        return [Text("Done.")]
