"""One connection to the agent, driven at the level of the wire. Every wait on it has a time limit."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import attrs
import trio

from acptree.conformance.client.handlers import Handlers
from acptree.conformance.client.personas import Editor
from acptree.conformance.client.recording import Line, Recording, dig
from acptree.conformance.load import stretch
from acptree.conformance.verdicts import Failed, Skipped, blame, expect
from acptree.protocol.jsonrpc.framing import Json, encode
from acptree.protocol.jsonrpc.peer import CLIENT, Peer
from acptree.protocol.transport.lines import Tapped, Transport
from acptree.supervision.process.actor import ChildProcess

# Once one kind of wait has run out this often, or all kinds together twice as often, waits are cut short and their
# checks are skipped.
MAX_HANGS = 3


@attrs.define
class WaitLimits:
    seconds: float
    hangs: Counter[str] = attrs.Factory(Counter)

    def limit(self, what: str) -> float:
        hung_too_often = self.hangs[what] >= MAX_HANGS or self.hangs.total() >= 2 * MAX_HANGS
        return self.seconds / 10 if hung_too_often else self.seconds


class _RecordingPeer(Peer):
    wire: Recording

    def send(self, message: Json) -> None:
        self.put(encode({"jsonrpc": "2.0", **message}))

    def put(self, frame: bytes) -> Line:
        self.outbox.put(frame)
        return self.wire.add(True, frame)


class AgentConnection:
    hello: Line  # the answer to `initialize`

    def __init__(
        self, transport: Transport, editor: Editor, version: int, handlers: Handlers, wait_limits: WaitLimits
    ) -> None:
        self.transport = transport
        self.editor = editor
        self.version = version
        self.handlers = handlers
        self.child: ChildProcess | None = None
        self.wire = Recording()
        self.reading = trio.Event()  # replace it with a fresh one to stop reading
        self.reading.set()
        self.stalls: list[Failed] = []  # the waits that ran out, or that the connection's end cut short
        self.abused = False  # we have sent what a client must not, so a stall is not held against the agent
        self.leaving = False  # we are ending the agent, so a line that is cut short is not its fault
        self._wait_limits = wait_limits
        self._ids = itertools.count(1)
        self._news = trio.Event()
        self._peer = _RecordingPeer(Tapped(transport, self._hear), handlers, CLIENT)
        self._peer.wire = self.wire
        self._peer.pace = self._pace

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            await nursery.start(self._peer.run)
            await self._peer.ended.wait()
            self._news.set()

    @property
    def ended(self) -> bool:
        return self._peer.ended.is_set() or self.wire.flooded

    def offers(self, *path: str) -> bool:
        """Return whether the agent advertised a capability, named as in v2: `offers("session", "prompt", "image")`."""
        capabilities = dig(self.hello.result, "agentCapabilities" if self.version == 1 else "capabilities")
        match self.version, path:
            case 1, ("session", "load"):
                path = ("loadSession",)
            case 1, ("session", "mcp", "stdio"):
                return True
            case 1, ("session", "prompt" | "mcp" as group, name):
                path = (f"{group}Capabilities", name)
            case 1, ("session", *rest):
                path = ("sessionCapabilities", *rest)
            case 2, ("session", "list" | "resume" | "close" | "load"):
                path = ("session",)
            case 2, ("auth", "logout"):
                return bool(dig(self.hello.result, "authMethods"))
        return dig(capabilities, *path) not in (None, False)

    def require(self, *path: str) -> None:
        if not self.offers(*path):
            raise Skipped(f"the agent does not advertise {'.'.join(path)}")

    def put(self, frame: bytes) -> Line:
        return self._peer.put(frame)

    def notify(self, method: str, params: Json) -> Line:
        return self.put(encode({"jsonrpc": "2.0", "method": method, "params": params}))

    def send(self, method: str, params: Any, id: str | None = None) -> Line:
        return self.put(encode({"jsonrpc": "2.0", "id": id or next(self._ids), "method": method, "params": params}))

    async def answer(self, request: Line) -> Line:
        return await self.until(lambda line: line.request is request, f"the response to {request.method}", request)

    async def ask(self, method: str, params: Any) -> Line:
        """Send a request and return its response, whether a result or an error."""
        return await self.answer(self.send(method, params))

    async def call(self, method: str, params: Any) -> Line:
        """Send a request that has to succeed, and return its response."""
        return succeeded(await self.ask(method, params))

    async def settle(self) -> Line:
        """Make two round trips, after which whatever the agent had to say about earlier messages has arrived."""
        with blame("extensions.unknown-request"):
            await self.ask("_acptree/ping", {})
            return await self.ask("_acptree/ping", {})

    async def until(self, wanted: Callable[[Line], object], what: str, after: Line) -> Line:
        """Wait for the agent's first line since `after` that is `wanted`, and return it."""
        position = after.index + 1
        lines = self.wire.lines
        limit = self._wait_limits.limit(what)
        with trio.move_on_after(limit * stretch()):
            while True:
                for line in lines[position:]:
                    if not line.outgoing and wanted(line):
                        return line
                position = len(lines)
                if self.ended:
                    break
                await self._news.wait()
        if self.ended:
            stall = Failed(f"Expected {what}, but {await self._ending()}.", after, *self.wire.heard(after)[-2:])
        elif limit < self._wait_limits.seconds:
            raise Skipped("the agent has hung too often to wait for it again")
        else:
            self._wait_limits.hangs[what] += 1
            stall = Failed(f"Expected {what}, but it did not come in {self._wait_limits.seconds:g} s.", after)
        self.stalls.append(stall)
        raise stall

    async def _ending(self) -> str:
        if self.wire.flooded:
            return "the agent flooded its output"
        if self.child:
            with trio.move_on_after(1):
                status = await self.child.wait()
                tail = self.child.stderr_tail[-600:]
                return f"the agent {status}" + (f". Its standard error ends: {tail}" if tail else "")
        return "the agent closed the connection"

    def _hear(self, outgoing: bool, frame: bytes) -> None:
        if not (outgoing or self.leaving or self.wire.flooded):
            self.wire.add(False, frame)

    async def _pace(self) -> None:
        self._news.set()
        self._news = trio.Event()
        await self.reading.wait()
        if self.wire.flooded:
            await trio.sleep_forever()


def succeeded(answer: Line) -> Line:
    method = answer.request and answer.request.method
    expect(answer.ok, f"Expected {method} to succeed, but got {answer.outcome}.", answer.request, answer)
    return answer


def expect_error(answer: Line, code: int) -> None:
    expect(answer.code == code, f"Expected error {code}, but got {answer.outcome}.", answer.request, answer)
