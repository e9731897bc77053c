"""The MCP server that offers delegates as tools. It needs six methods, and not the SDK's second of start-up."""

import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from acptree.actors.delegation import tool_call
from acptree.actors.delegation.agents import Entry
from acptree.actors.delegation.caller import Task
from acptree.actors.delegation.delegate import Delegates, Place
from acptree.actors.delegation.elicitation import Person
from acptree.actors.delegation.enclosing_thread import EnclosingThread
from acptree.actors.delegation.subagent import CallingThread
from acptree.actors.root import root_actor, until_dismissed
from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.jsonrpc.errors import METHOD_NOT_FOUND, RpcError, invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Peer, Request
from acptree.protocol.trace.recorder import traced
from acptree.protocol.transport.lines import Lines, Transport
from acptree.runtimes.interface.permission_modes import Mode
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.pipes import take_stdio

VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
OFFERS: Json = {"tools": {}, "logging": {}}
CANCELLED = "notifications/cancelled"


class _McpPeer(Peer):
    def notify(self, method: str, params: Json) -> None:
        super().notify(CANCELLED if method == "$/cancel_request" else method, params)


class DelegationServer:
    def __init__(self, transport: Transport, roster: Mapping[str, Entry], root: Actor, place: Place) -> None:
        self.peer = _McpPeer(transport, self)
        self._roster = roster
        self._place = place
        self._delegates = Delegates(root, place)
        self._thread = EnclosingThread(self._delegates.confine, root)
        self._person: Person | None = None

    def on_request(self, request: Request) -> None:
        match request.method, request.params:
            case "initialize", dict(params):
                match params.get("capabilities"):
                    case {"elicitation": dict(modes)} if not modes or "form" in modes:
                        self._person = Person(self.peer)
                version = params["protocolVersion"] if params.get("protocolVersion") in VERSIONS else VERSIONS[0]
                info = {"name": NAME, "version": VERSION}
                request.respond({"protocolVersion": version, "capabilities": OFFERS, "serverInfo": info})
            case "ping" | "logging/setLevel", _:
                request.respond({})
            case "tools/list", _:
                request.respond({"tools": [entry.tool() for entry in self._roster.values()]})
            case "tools/call", {"name": str(name)} as params if name in self._roster:
                request.answer_with(partial(self._call, self._roster[name], params), withdrawable=True)
            case "tools/call", _:
                raise invalid_params(f"There is no such tool. The tools are {', '.join(self._roster)}.")
            case "initialize", _:
                raise invalid_params("The params must be an object.")
            case _:
                raise RpcError(METHOD_NOT_FOUND, f"There is no method {request.method!r:.200}.")

    def on_notification(self, method: str, params: Any) -> None:
        match params:
            case {"requestId": int(key) | str(key)} if method == CANCELLED:
                request = self.peer.unanswered.pop(key, None)
                if request and request.on_cancel:
                    request.answered = True  # MCP wants no response to a cancelled request.
                    request.on_cancel()

    async def _call(self, entry: Entry, params: Json) -> Json:
        arguments = tool_call.read_arguments(params.get("arguments"))
        if not arguments:
            return tool_call.result(tool_call.BAD_ARGUMENTS, failed=True)
        progress = None
        match params:
            case {"_meta": {"progressToken": int(token) | str(token)}}:
                progress = partial(self._progress, token, itertools.count(1))
        task = Task(entry, *arguments, self._person, warn=self._warn)
        return await tool_call.run(self._carry_out, task, progress)

    async def _carry_out(self, task: Task) -> None:
        """Run a task, within the guards of the thread that has started this server, if one has."""
        guards = self._place.guards.in_folder(self._place.cwd)
        # As in an editor's thread, the mode wins over a delegate's own settings.
        if guards.permission not in (None, Mode.FULL) and task.entry.permissions == "allow":
            task.entry = task.entry._replace(permissions="ask")
        if not await self._thread.is_there(has_own_sandbox=guards.sandbox):
            await self._delegates.carry_out(task)
            return
        with CallingThread(self._thread, self._thread, task, self._place.cwd, None):
            await self._delegates.carry_out(task)

    def _warn(self, text: str) -> None:
        self.peer.notify("notifications/message", {"level": "warning", "logger": NAME, "data": text})

    def _progress(self, token: int | str, count: Iterator[int], text: str) -> None:
        self.peer.notify("notifications/progress", {"progressToken": token, "progress": next(count), "message": text})


async def serve_stdio(roster: Mapping[str, Entry], place: Place) -> int:
    """Serve the MCP client on standard input and output until it goes. Returns the exit status."""

    async def work() -> None:
        async with root_actor("mcp") as root:
            server = DelegationServer(traced(Lines(*take_stdio()), "client"), roster, root, place)
            root.start(ChildSpec("caller", "on stdio", lambda _: server.peer.run(), TEMPORARY))
            await server.peer.ended.wait()

    number = await until_dismissed(work)
    return 0 if number is None else 128 + number
