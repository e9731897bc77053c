"""acptree's own remarks to the model: the queue of those that it has yet to read, and a history without them."""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, suppress

import attrs

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.turn import Remark, without_remarks


class Remarks:
    """The remarks that wait for the next prompt. Each has a topic, and a later one on the same topic replaces it."""

    def __init__(self) -> None:
        self._untold: dict[str, Remark] = {}

    @property
    def untold(self) -> list[Remark]:
        return list(self._untold.values())

    def put(self, topic: str, text: str, told: Callable[[], object] = lambda: None) -> None:
        """Have a text go with the next prompt. An empty text takes back the one on that topic."""
        self._untold.pop(topic, None)
        if text:
            self._untold[topic] = Remark(text, told)

    async def tell_now(self, text: str, engine: Engine) -> None:
        """Have the model read a text before its next step if it is at work, and otherwise with the next prompt."""
        is_told = False
        try:
            with suppress(RpcError, Disconnected):
                is_told = await engine.remark(text)
        finally:
            if not is_told:
                self.put(text, text)

    def mark_told(self, remarks: list[Remark]) -> None:
        self._untold = {topic: each for topic, each in self._untold.items() if each not in remarks}
        for remark in remarks:
            remark.told()


async def as_the_user_wrote(history: AsyncGenerator[Iterable[ev.Event]]) -> AsyncGenerator[Iterable[ev.Event]]:
    """Yield an engine's history with our remarks taken out of its prompts."""
    async with aclosing(history):
        async for batch in history:
            yield _without_remarks(batch)


def _without_remarks(events: Iterable[ev.Event]) -> Iterator[ev.Event]:
    for event in events:
        match event:
            case ev.Message(ev.Role.USER, _, content):
                blocks = (without_remarks(block) if isinstance(block, str) else block for block in content)
                yield attrs.evolve(event, content=tuple(block for block in blocks if block != ""))
            case ev.Relayed({"content": {"text": str(stored)} as block}, (ev.Chunk(ev.Role.USER) as chunk,)):
                text = without_remarks(stored)
                if text:
                    update = {**event.update, "content": {**block, "text": text}}
                    yield ev.Relayed(update, (attrs.evolve(chunk, text=text),))
            case _:
                yield event
