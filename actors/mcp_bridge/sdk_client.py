"""One connection to an MCP server, through the SDK. Importing this is slow, so only `server.py` does, in a thread."""

import logging
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import httpx2
import mcp_types as types
import trio
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, ValidationError

from acptree.actors.mcp_bridge import content
from acptree.actors.mcp_bridge.view import ServerView
from acptree.protocol import forms
from acptree.protocol.identity import NAME, VERSION
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import MAX_MESSAGE_BYTES, Json, Oversized, decode, encode
from acptree.protocol.trace.redact import map_texts, without
from acptree.protocol.transport.lines import Lines, Outbox
from acptree.runtimes.interface.bridge import BridgedTool, Result
from acptree.supervision.actor import root_cause
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.watched import Watched

log = logging.getLogger(__name__)

# These log whole URLs and messages. What the user needs of a failure reaches them through us, without the secrets.
for _name in ("mcp", "client", "httpx2", "httpcore2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL + 1)
warnings.filterwarnings("ignore", module=r"mcp\.")

CONNECT_SECONDS = 30
GOODBYE_SECONDS = 1
MAX_PAGES = 100

LIST_RESOURCES = BridgedTool(
    "list_resources", "List this MCP server's resources and resource templates.", {"type": "object", "properties": {}}
)
READ_RESOURCE = BridgedTool(
    "read_resource",
    "Read one of this MCP server's resources.",
    {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
)


def _plain(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class SdkClient:
    _client: Client

    def __init__(self, server: ServerView, child: ChildProcess | None, on_closed: Callable[[], None]) -> None:
        self._server = server
        self._on_closed = on_closed
        self._pipes = child and Lines(child.stdout, child.stdin)
        self._stale = False  # the list of tools has changed
        self._news = Watched()
        self._own: set[str] = set()  # our tools for resources, unless the server has some of these names
        self._status: int | None = None  # of the last POST, if it was refused
        self._listing = trio.Lock()

    async def run(self, on_ready: Callable[["SdkClient"], None]) -> None:
        """Stay connected until cancelled. Raises a Failure with the end of a sentence on what the server did."""
        try:
            try:
                # The handshake comes first, since some servers exit or stay silent when asked anything else.
                await self._serve("legacy", on_ready)
            except* MCPError as group:
                error = root_cause(group)
                assert isinstance(error, MCPError)
                if error.code == types.CONNECTION_CLOSED or hasattr(self, "_client"):
                    raise
            await self._serve("auto", on_ready)
        except Exception as error:
            raise Failure("mcp", self._explain(root_cause(error))) from None

    async def _serve(self, mode: str, on_ready: Callable[["SdkClient"], None]) -> None:
        client = Client(
            self._over_pipes(self._pipes) if self._pipes else self._over_http(),
            mode=mode,
            client_info=types.Implementation(name=NAME, version=VERSION),
            message_handler=self._hear,
            list_roots_callback=self._roots,
            elicitation_callback=self._question if self._server.offer.attended else None,
            elicitation_capabilities=types.ElicitationCapability(form=types.FormElicitationCapability()),
            validate_tool_results=False,
            cache=None,
        )
        async with client as self._client, trio.open_nursery() as tasks:
            if client.protocol_version in MODERN_PROTOCOL_VERSIONS:
                tasks.start_soon(self._subscribe)
            await self._list_tools()
            on_ready(self)
            while True:
                await self._news.until(lambda: self._stale)
                await self._refresh()

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, Failure):
            return error.message
        if self._status:
            advice = ""
            if self._status in (401, 403):
                advice = " Check its headers: signing in with OAuth is not supported."
            return f"answered with HTTP status {self._status}.{advice}"
        if isinstance(error, httpx2.TransportError | OSError):
            return f"could not be reached ({str(error) or type(error).__name__})."
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            return f"sent something that is not valid MCP ({first['msg']}, at {'.'.join(map(str, first['loc']))})."
        return f"failed: {str(error) or type(error).__name__}"

    # Transports

    @asynccontextmanager
    async def _over_pipes(self, pipes: Lines) -> AsyncIterator[Any]:
        """The SDK's own would start the program itself, outside our supervision."""
        heard, inward = anyio.create_memory_object_stream[SessionMessage]()
        outward, to_send = anyio.create_memory_object_stream[SessionMessage]()
        outbox = Outbox(pipes)

        async def read() -> None:
            while frames := await pipes.receive():
                for frame in frames:
                    if isinstance(frame, Oversized):
                        raise Failure("mcp", f"sent a message over the limit of {MAX_MESSAGE_BYTES >> 20} MiB.")
                    try:
                        # Through our own JSON, which mends half a surrogate pair where the SDK's refuses the message.
                        clean = encode(decode(frame)) if b"\\ud" in frame.lower() else frame.decode(errors="replace")
                        message = types.jsonrpc_message_adapter.validate_json(clean, by_name=False)
                    except ValueError:
                        log.info("Skipped a line from the MCP server %s that is not a message", self._server.name)
                    else:
                        await heard.send(SessionMessage(message))
            heard.close()
            await self._ended()

        async def write() -> None:
            async for each in to_send:
                outbox.put(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode())

        with heard, inward, outward, to_send:
            async with trio.open_nursery() as tasks:
                for task in (read, write, outbox.run):
                    tasks.start_soon(task)
                yield inward, outward
                tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        config = self._server.config
        url = config.url.strip()
        headers = {pair.name: pair.value.strip() for pair in config.headers}

        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST" or config.type == "sse":
                self._status = response.status_code if response.is_error else None

        def http(*_: object, **__: object) -> httpx2.AsyncClient:
            # A tool may work for as long as it likes: the user can cancel it.
            timeout = httpx2.Timeout(CONNECT_SECONDS, read=None)
            return httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks={"response": [note]})

        async def relay() -> None:
            async for message in source:
                await heard.send(message)
            heard.close()
            await self._ended()

        heard, inward = anyio.create_memory_object_stream[SessionMessage | Exception]()
        async with AsyncExitStack() as stack:
            stack.enter_context(heard), stack.enter_context(inward)
            goodbye = stack.enter_context(trio.CancelScope())
            if config.type == "sse":
                transport = sse_client(url, httpx_client_factory=http, max_sse_event_size=MAX_MESSAGE_BYTES)
            else:
                client = await stack.enter_async_context(http())
                transport = streamable_http_client(url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES)
            source, outward = await stack.enter_async_context(transport)
            try:
                async with trio.open_nursery() as tasks:
                    tasks.start_soon(relay)
                    yield inward, outward
                    tasks.cancel_scope.cancel()
            finally:
                # The SDK now ends the server's session, which takes a request.
                goodbye.shield = True
                goodbye.relative_deadline = GOODBYE_SECONDS

    async def _ended(self) -> None:
        # A response that came just before the end must still reach its call.
        await trio.sleep(0.05)
        self._on_closed()

    # What the server says and asks

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._tools_changed()

    async def _subscribe(self) -> None:
        with suppress(MCPError):
            async with self._client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self._tools_changed()

    async def _roots(self, context: object) -> types.ListRootsResult:
        roots = [{"uri": Path(folder).as_uri()} for folder in self._server.offer.folders]
        return types.ListRootsResult.model_validate({"roots": roots})

    async def _question(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        form = forms.form_for(f"The MCP server {self._server.name}", self._keyless(_plain(params)))
        answers = await self._server.fill(form) if form else None
        return types.ElicitResult(**forms.form_outcome(answers))

    # What we ask

    async def _pages(self, fetch: Callable[..., Awaitable[BaseModel]], key: str) -> list[Json]:
        rows = []
        cursor = None
        for _ in range(MAX_PAGES):
            page = _plain(await fetch(cursor=cursor))
            rows += page[key]
            cursor = page.get("nextCursor")
            if not cursor:
                return rows
        raise Failure("mcp", f"lists more than {MAX_PAGES} pages of {key}.")

    async def _list_tools(self) -> None:
        client = self._client
        server = self._server
        listed = await self._pages(client.list_tools, "tools") if client.server_capabilities.tools else []
        tools = {each["name"]: content.tool_from(self._keyless(each) | {"name": each["name"]}) for each in listed}
        offered = (LIST_RESOURCES, READ_RESOURCE) if client.server_capabilities.resources else ()
        own = [tool for tool in offered if tool.name not in tools]
        self._own = {tool.name for tool in own}
        server.tools = [*tools.values(), *own]
        server.instructions = self._keyless(client.instructions or "")
        server.changed()

    def _tools_changed(self) -> None:
        self._stale = True
        self._news.changed()

    async def _refresh(self) -> None:
        self._stale = False
        async with self._listing:
            with trio.move_on_after(CONNECT_SECONDS), suppress(MCPError, ValidationError):
                await self._list_tools()

    async def call(self, tool: str, arguments: Json, on_progress: Callable[[str], None]) -> Result | None:
        """The result of a tool call. None if the connection has ended under it."""
        try:
            answer = await self._send(tool, arguments, on_progress)
        except MCPError as error:
            # A 404 is how a server that was restarted says that it does not know our session.
            if error.code == types.CONNECTION_CLOSED or self._status == 404:
                return None
            return self._refusal(error)
        except Exception as error:
            return self._refusal(root_cause(error))
        # A call that changed the list should end with the new tools in place, for the model's very next step.
        if self._stale:
            await self._refresh()
        elif self._listing.locked():
            async with self._listing:
                pass
        answer = map_texts(self._server.hide, answer) if answer.get("isError") else self._keyless(answer)
        return content.result_from(answer, self._server.overflow)

    def _keyless(self, said: Any) -> Any:
        """What a server says goes to the model's provider, and into the stored thread."""
        return map_texts(partial(without, self._server.secrets.keys), said)

    def _refusal(self, error: BaseException) -> Result:
        return Result((self._server.hide(f"The MCP server {self._server.name} {self._explain(error)}"),), failed=True)

    async def _send(self, tool: str, arguments: Json, on_progress: Callable[[str], None]) -> Json:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress:g} of {total:g}" if total else f"{progress:g}"
            on_progress(self._keyless(f"{message} ({count})" if message and total else message or count))

        client = self._client
        if tool not in self._own:
            return _plain(await client.call_tool(tool, arguments, progress_callback=progress))
        if tool == READ_RESOURCE.name:
            contents = _plain(await client.read_resource(str(arguments.get("uri"))))["contents"]
            return {"content": [{"type": "resource", "resource": each} for each in contents]}
        found = {"resources": await self._pages(client.list_resources, "resources")}
        with suppress(MCPError):  # Many servers have resources and do not know this request.
            found["resourceTemplates"] = await self._pages(client.list_resource_templates, "resourceTemplates")
        return {"structuredContent": found}
