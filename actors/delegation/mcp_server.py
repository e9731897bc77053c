"""The MCP server that offers delegates as tools. It needs five methods, and not the SDK's second of start-up."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import trio

from acptree.actors.delegation.agents import Entry
from acptree.actors.delegation.caller import Task
from acptree.actors.delegation.delegate import Delegates, Place
from acptree.actors.delegation.elicitation import Person
from acptree.actors.root import root_actor, until_dismissed
from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.jsonrpc.errors import METHOD_NOT_FOUND, RpcError, as_failure, invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Peer, Request
from acptree.protocol.trace.recorder import traced
from acptree.protocol.trace.redact import without
from acptree.protocol.transport.lines import Lines, Transport
from acptree.supervision.actor import ChildSpec
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.pipes import take_stdio

VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
PROGRESS_SECONDS = 0.1
# Hosts give up on a call that is silent for a minute or so, and an agent's command can take longer.
HEARTBEAT_SECONDS = 10
CANCELLED = "notifications/cancelled"


class _McpPeer(Peer):
    def notify(self, method: str, params: Json) -> None:
        super().notify(CANCELLED if method == "$/cancel_request" else method, params)


class DelegationServer:
    def __init__(self, transport: Transport, roster: Mapping[str, Entry], delegates: Delegates) -> None:
        self.peer = _McpPeer(transport, self)
        self._roster, self._delegates = roster, delegates
        self._person: Person | None = None

    def on_request(self, request: Request) -> None:
        match request.method, request.params:
            case "initialize", dict(params):
                match params.get("capabilities"):
                    case {"elicitation": dict(modes)} if not modes or "form" in modes:
                        self._person = Person(self.peer)
                version = params["protocolVersion"] if params.get("protocolVersion") in VERSIONS else VERSIONS[0]
                info = {"name": NAME, "version": VERSION}
                request.respond({"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info})
            case "ping", _:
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
                if (request := self.peer.unanswered.pop(key, None)) and request.on_cancel:
                    request.answered = True  # MCP wants no response to a cancelled request.
                    request.on_cancel()

    async def _call(self, entry: Entry, params: Json) -> Json:
        match params.get("arguments"):
            case {"prompt": str(prompt), **rest} if prompt.strip() and isinstance(rest.get("session") or "", str):
                session = str(rest.get("session") or "").strip() or None
            case _:
                return _result("The tool needs a `prompt` with some text, and `session` must be a string.", failed=True)
        task = Task(entry, prompt, session, self._person)
        problem = None
        async with trio.open_nursery() as nursery:
            match params:
                case {"_meta": {"progressToken": int(token) | str(token)}}:
                    nursery.start_soon(self._stream, task, token)
            try:
                await self._delegates.carry_out(task)
            except (RpcError, OSError) as error:
                problem = as_failure(error).message
            task.report.close()
        text = "\n\n".join(filter(None, (problem, task.report.answer, *task.notes))) or "(no answer)"
        text = without(task.entry.secrets(), text)
        if not task.delivered:
            return _result(text, failed=True)
        result = _result(f"{text}\n\nsession: {task.session}", failed=problem is not None)
        return {**result, "structuredContent": {"text": text, "session": task.session}}

    async def _stream(self, task: Task, token: int | str) -> None:
        count, report, secrets = 0, task.report, task.entry.secrets()
        while not report.closed:
            with trio.move_on_after(HEARTBEAT_SECONDS):
                await report.changed.wait()
            with trio.move_on_after(PROGRESS_SECONDS if count else 0):
                await report.ended.wait()
            count += 1
            message = without(secrets, report.latest())
            self.peer.notify("notifications/progress", {"progressToken": token, "progress": count, "message": message})


def _result(text: str, *, failed: bool) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": failed}


async def serve_stdio(roster: Mapping[str, Entry], place: Place) -> int:
    """Serve the host on standard input and output until it goes. Returns the exit status."""

    async def work() -> None:
        async with root_actor("mcp") as root:
            toolbox = DelegationServer(traced(Lines(*take_stdio()), "host"), roster, Delegates(root, place))
            root.start(ChildSpec("connection", "stdio", lambda _: toolbox.peer.run(), TEMPORARY))
            await toolbox.peer.ended.wait()

    number = await until_dismissed(work)
    return 0 if number is None else 128 + number
