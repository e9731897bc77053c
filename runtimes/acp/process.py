"""One process of an ACP agent, and our end of its connection. We speak version 1, which every agent does."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from attrs import define

from acptree.protocol.acp.render import present
from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.jsonrpc.errors import AUTH_REQUIRED, METHOD_NOT_FOUND, Failure, RpcError, invalid_params
from acptree.protocol.jsonrpc.framing import MALFORMED, Json, besides
from acptree.protocol.jsonrpc.peer import CLIENT, Peer, Request
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.trace.recorder import traced
from acptree.protocol.transport.lines import Lines
from acptree.protocol.transport.tokens import JoinedTokens
from acptree.runtimes.acp.tokens import SplitCharacters, around_text
from acptree.runtimes.interface.failures import exit_failure, within
from acptree.runtimes.interface.session import Channel
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import Policy, Restart
from acptree.supervision.process.actor import ChildProcess

# If the reader fails, its parent ends, since nothing would read the agent any more.
READER_POLICY = Policy(restart=Restart.NEVER, ends_parent=True)
OPEN_SECONDS = 120
MOST_PAGES = 100
CANCEL_SECONDS = 3  # for an agent that no editor watches


class AgentError(Failure):
    """An error response of the agent's, which keeps its code and its data."""

    def __init__(self, code: int, message: str, data: Any) -> None:
        super().__init__("agentError", message, code=code)
        self.data = data

    def but(self, advice: str = "", **facts: Any) -> Failure:
        data = {**facts, **(self.data or {})} if isinstance(self.data, dict | None) else self.data
        return AgentError(self.code, f"{self.message}\n\n{advice}".strip(), data)


@define(eq=False)
class Services:
    """A client that answers these methods and no others. It implements `Channel`."""

    _methods: Mapping[str, Callable[[Json], Awaitable[Any]]]
    _notify: Callable[[str, Any], None] = lambda method, params: None

    async def request(self, method: str, params: Any) -> Any:
        if method not in self._methods:
            raise RpcError(METHOD_NOT_FOUND, f"This client does not offer {method}.")
        if not isinstance(params, dict):
            raise invalid_params("The params must be an object.")
        return await self._methods[method](params)

    def notify(self, method: str, params: Any) -> None:
        self._notify(method, params)


class AgentProcess:
    """The connection to one process of an agent. It implements `Channel`.

    What the agent sends goes to `client`, for as long as `parent` lives.
    """

    def __init__(self, parent: Actor, name: str, child: ChildProcess, client: Channel) -> None:
        self.name = name
        self.child = child
        lines = traced(Lines(child.stdout, child.stdin), "agent")
        # The agent's tools do not wait for us, so a card that is read late can cost the copy of its file.
        self.peer = Peer(JoinedTokens(lines, around_text), self, CLIENT)
        self.greeting: Json = {}  # the result of initialize
        self._client = client
        self._characters = SplitCharacters()
        self._their_id: dict[str, str] = {}
        self._our_id: dict[str, str] = {}
        self.reader = parent.start(ChildSpec("client", name, lambda _: self.peer.run(), READER_POLICY))

    def rename(self, ours: str, theirs: str) -> None:
        """From now on, translate between two ids of one session."""
        self._their_id = {ours: theirs}
        self._our_id = {theirs: ours}

    def on_request(self, request: Request) -> None:
        async def serve() -> Any:
            try:
                return await self._client.request(request.method, _renamed(request.params, self._our_id))
            except Disconnected:
                raise Failure("disconnected", "The editor has gone.") from None

        request.answer_with(serve, withdrawable=True)

    def on_notification(self, method: str, params: Any) -> None:
        if method == "session/update":
            self._characters.mend(params)
        self._client.notify(method, _renamed(params, self._our_id))

    def notify(self, method: str, params: Any) -> None:
        self.peer.notify(method, _renamed(params, self._their_id))

    async def call(self, method: str, params: Any, on_response: Callable[[Any], None] | None = None) -> Any:
        """Send a request and return its result. Raises AgentError or Disconnected."""
        try:
            return await self.peer.request(method, _renamed(params, self._their_id), on_response)
        except RpcError as error:
            prefix = f"{self.name} needs a login: " if error.code == AUTH_REQUIRED else ""
            raise AgentError(error.code, prefix + error.message, error.data) from None

    async def request(self, method: str, params: Any, on_response: Callable[[Any], None] | None = None) -> Any:
        """Send a request as `call` does, but raise a Failure with the reason if the agent has died."""
        try:
            return await self.call(method, params, on_response)
        except Disconnected:
            raise await self.ended() from None

    async def control(self, method: str, params: Json, on_response: Callable[[Any], None] | None = None) -> Json:
        """Send a request that waits for no person and no model, and so has a time limit."""
        result = await within(
            OPEN_SECONDS, f"{method} in {self.name}", partial(self.request, method, params, on_response)
        )
        return result if isinstance(result, dict) else {}

    async def ended(self) -> Failure:
        await self.peer.ended.wait()
        return await exit_failure("agent", self.name, self.child, started=bool(self.greeting))

    async def initialize(self, offers: Mapping[str, Any], *, child_sessions: bool = False) -> None:
        info = {"name": NAME, "version": VERSION}
        carried = _carried(dict(offers))
        if child_sessions:
            carried["subagents"] = {}
        params = {"protocolVersion": 1, "clientInfo": info, "clientCapabilities": carried}
        self.greeting = await self.control("initialize", params)
        version = self.greeting.get("protocolVersion")
        if version != 1:
            raise Failure("protocol", f"{self.name} answered with ACP version {version!r}, and acptree asked for 1.")

    @property
    def is_acptree(self) -> bool:
        info = self.greeting.get("agentInfo")
        return isinstance(info, dict) and info.get("name") == NAME

    def can(self, what: str) -> bool:
        """Return whether the agent offers the method `session/<what>`."""
        match self.greeting.get("agentCapabilities"):
            case {"loadSession": True} if what == "load":
                return True
            case {"sessionCapabilities": dict(offered)}:
                return isinstance(offered.get(what), dict)
        return False

    def way_to_continue(self, *, replay: bool) -> str:
        for what in ("load", "resume") if replay else ("resume", "load"):
            if self.can(what):
                return f"session/{what}"
        raise Failure("protocol", f"{self.name} cannot continue a stored session.", code=METHOD_NOT_FOUND)

    async def open(self, cwd: str) -> tuple[str, Json]:
        """Open a session in which nothing is set up, and return its id and the whole result."""
        result = await self.control("session/new", {"cwd": cwd, "mcpServers": []})
        return self.new_id(result), result

    async def listed(self, session_id: str, cwd: str | None = None) -> Json | None:
        """Return a session's row in the agent's list.

        The row is empty if the list surely lacks the session, and None if there is no telling.
        """
        asked = present(cwd=cwd)
        if not self.can("list"):
            return None
        with suppress(AgentError, *MALFORMED):
            for _ in range(MOST_PAGES):
                page = await self.control("session/list", asked)
                row = next((each for each in page["sessions"] if each["sessionId"] == session_id), None)
                if row:
                    return dict(row)
                if not page.get("nextCursor"):
                    return {}
                asked["cursor"] = page["nextCursor"]
        return None

    def new_id(self, result: Json) -> str:
        session_id = result.get("sessionId")
        if not isinstance(session_id, str):
            raise Failure("protocol", f"{self.name} opened a session, and gave it no sessionId.")
        return session_id


def _carried(offers: Json) -> Json:
    """Return a client's capabilities, without those whose use a session could not follow."""
    session = offers.get("session")
    if isinstance(session, dict):
        offers["session"] = besides(session, "configOptions", "cursors")
    return besides(offers, "subagents")


def _renamed(params: Any, ids: Mapping[str, str]) -> Any:
    if ids and isinstance(params, dict) and str(params.get("sessionId")) in ids:
        return {**params, "sessionId": ids[params["sessionId"]]}
    return params
