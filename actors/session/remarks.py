"""The queue of acptree's own remarks that the model has yet to read."""

from collections.abc import Callable
from contextlib import suppress

from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.turn import Remark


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
