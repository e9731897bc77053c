"""Scripts: functions from a model call to the steps that answer it."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from acptree.conformance.model.requests import Request
from acptree.conformance.model.steps import Step, Text

Script = Callable[[Request], Iterable[Step]]
Reply = str | Sequence[Step] | Script


def steps_of(reply: Reply, request: Request) -> Iterable[Step]:
    if isinstance(reply, str):
        return [Text(reply)]
    return reply(request) if callable(reply) else reply


class ByPrompt:
    """A script that answers by the first key that the latest user message contains.

    `script[key] = replies` adds a key at any time. A key's replies are used in turn, one per model call of that turn:
    the first for the prompt itself, the second once the first one's tool results are back, and so on. The position is
    read from the conversation, so a retry gets the same reply and threads do not disturb each other. Past the last
    reply, for any other prompt, and for calls that offer no tools (an agent's own titles and summaries), the answer is
    `otherwise`.
    """

    def __init__(self, replies: Mapping[str, Sequence[Reply]] | None = None, otherwise: Reply = "ok") -> None:
        self._replies = dict(replies or {})
        self._otherwise = otherwise

    def __setitem__(self, key: str, replies: Sequence[Reply]) -> None:
        self._replies = {**self._replies, key: replies}  # a new dict, as server threads may be reading the old one

    def __call__(self, request: Request) -> Iterable[Step]:
        return steps_of(self._choose(request) if request.tools else self._otherwise, request)

    def _choose(self, request: Request) -> Reply:
        position = 0
        for message in reversed(request.messages):
            if message.role == "user":
                replies = next((replies for key, replies in self._replies.items() if key in message.text), ())
                return replies[position] if position < len(replies) else self._otherwise
            if message.calls:
                position += 1
        return self._otherwise
