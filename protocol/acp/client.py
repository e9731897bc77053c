"""The ACP client: drives any agent, in version 1, which all of them speak."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from acptree.protocol.diffs import git_patch
from acptree.protocol.events import Diff
from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.jsonrpc.errors import METHOD_NOT_FOUND, Failure, RpcError, invalid_params
from acptree.protocol.jsonrpc.framing import MALFORMED, Json
from acptree.protocol.jsonrpc.peer import CLIENT, Peer, Request
from acptree.protocol.transport.lines import Transport

Service = Callable[[Json], Awaitable[Any]]


def permission_details(tool_call: Json) -> list[str]:
    """The diffs and texts of a tool call that an agent asks about, as plain text."""
    details = []
    for item in tool_call.get("content") or ():
        with suppress(*MALFORMED):
            if item["type"] == "diff":
                patch = git_patch(Diff(item["path"], item.get("oldText"), item["newText"]))
                details.append(patch.partition("\n")[2].rstrip("\n"))
            else:
                details.append(str(item["content"]["text"]))
    return details


def permission_outcome(option: Json | None) -> Json:
    """The answer to a permission request."""
    return {"outcome": {"outcome": "selected", "optionId": option["optionId"]} if option else {"outcome": "cancelled"}}


class AcpClient:
    """Run `peer.run` in a nursery, then call `initialize`. Every call raises RpcError or Disconnected on failure.

    `on_update` gets each session id and update, apart from replayed history. `services` answer the agent's
    requests by method, and are cancelled when the agent withdraws them.
    """

    def __init__(
        self, transport: Transport, on_update: Callable[[str, Json], None], services: Mapping[str, Service]
    ) -> None:
        self.peer = Peer(transport, self, CLIENT)
        self.agent: Json = {}  # the result of initialize
        self.opened: Json = {}  # the result of the last session/new
        self._on_update = on_update
        self._services = services
        self._loading: set[str] = set()

    async def initialize(self) -> None:
        serves = self._services.__contains__
        capabilities: Json = {
            "fs": {"readTextFile": serves("fs/read_text_file"), "writeTextFile": serves("fs/write_text_file")},
            "terminal": serves("terminal/create"),
            "session": {"notices": {}},
            **({"elicitation": {"form": {}}} if serves("elicitation/create") else {}),
        }
        info = {"name": NAME, "version": VERSION}
        self.agent = await self._call("initialize", protocolVersion=1, clientInfo=info, clientCapabilities=capabilities)
        if (version := self.agent.get("protocolVersion")) != 1:
            raise Failure("protocol", f"The agent answered with ACP version {version!r}, and this client speaks 1.")

    async def new_session(self, cwd: str) -> str:
        self.opened = await self._call("session/new", cwd=cwd, mcpServers=[])
        session_id = self.opened.get("sessionId")
        if not isinstance(session_id, str):
            raise Failure("protocol", "The agent's answer to session/new has no sessionId.")
        return session_id

    async def continue_session(self, session_id: str, cwd: str) -> None:
        match self.agent.get("agentCapabilities"):
            case {"sessionCapabilities": {"resume": dict()}}:
                method = "session/resume"
            case {"loadSession": True}:
                method = "session/load"
            case _:
                raise Failure("protocol", "This agent cannot continue a stored session.")
        self._loading.add(session_id)
        try:
            await self._call(method, sessionId=session_id, cwd=cwd, mcpServers=[])
        finally:
            self._loading.discard(session_id)

    async def prompt(self, session_id: str, text: str) -> str:
        """Run one turn, and return its stop reason."""
        result = await self._call("session/prompt", sessionId=session_id, prompt=[{"type": "text", "text": text}])
        return str(result.get("stopReason"))

    def cancel(self, session_id: str) -> None:
        self.peer.notify("session/cancel", {"sessionId": session_id})

    async def _call(self, method: str, **params: Any) -> Json:
        result = await self.peer.request(method, params)
        return result if isinstance(result, dict) else {}

    def on_request(self, request: Request) -> None:
        service = self._services.get(request.method)
        if service is None:
            raise RpcError(METHOD_NOT_FOUND, f"This client does not offer {request.method}.")
        if not isinstance(request.params, dict):
            raise invalid_params("The params must be an object.")
        request.answer_with(partial(service, request.params), withdrawable=True)

    def on_notification(self, method: str, params: Any) -> None:
        match method, params:
            case "session/update", {"sessionId": str(session_id), "update": dict(update)}:
                if session_id not in self._loading:
                    self._on_update(session_id, update)
