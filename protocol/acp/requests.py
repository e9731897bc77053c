"""The params of a client's requests, checked and turned into values. Both ACP versions share them."""

from typing import Any, TypeVar

from attrs import field, frozen

from acptree.protocol.acp.initialize import Features
from acptree.protocol.events import Block, Image, Link, Resource
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.jsonrpc.framing import Json, whole_characters
from acptree.protocol.structure import Misshapen, strict

T = TypeVar("T")

_AVANTE_OPENING = "<previous_user_message>"
_AVANTE_CLOSING = "</previous_user_message>"
_AVANTE_ENDING = "<system_context>Continuing from previous session with "


@frozen
class Pair:
    name: str
    value: str = field(repr=False)


@frozen
class McpServer:
    """An MCP server named by the editor. The values in `env` and `headers` are secrets."""

    name: str
    type: str = "stdio"
    command: str = ""
    args: tuple[str, ...] = field(default=(), repr=False)
    env: tuple[Pair, ...] = ()
    url: str = field(default="", repr=False)
    headers: tuple[Pair, ...] = ()


@frozen
class SystemPrompt:
    mode: str
    content: tuple[Json, ...]

    @property
    def replaces(self) -> bool:
        return self.mode == "override"

    @property
    def text(self) -> str:
        return "\n\n".join(whole_characters(block["text"]) for block in self.content)

    def check(self, features: Features) -> None:
        if not features.system_prompt:
            raise invalid_params(f"{features.title} cannot be given a systemPrompt.")
        if self.mode not in ("append", "override"):
            raise invalid_params(f"The mode of systemPrompt is append or override, not {self.mode!r:.100}.")
        texts = [block.get("type") == "text" and isinstance(block.get("text"), str) for block in self.content]
        if not (all(texts) and self.text.strip()):
            raise invalid_params("The content of systemPrompt must be text, and must not be empty.")


@frozen
class NewSession:
    cwd: str
    additional_directories: tuple[str, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()
    system_prompt: SystemPrompt | None = None

    def check_servers(self, features: Features) -> None:
        """Refuse MCP servers that the thread cannot have, as version 2 demands. In version 1 it opens without them."""
        names = set()
        for server in self.mcp_servers:
            if server.type not in features.mcp_transports - {"sse"}:
                why = (
                    f"{features.title} does not offer {server.type!r:.100}" if features.mcp_transports else "MCP is off"
                )
                raise invalid_params(f"The MCP server {server.name!r:.100} cannot be used: {why}.")
            if server.name in names:
                raise invalid_params(f"Two MCP servers are called {server.name!r:.100}.")
            names.add(server.name)


@frozen
class ReplayFrom:
    type: str


@frozen(kw_only=True)
class StoredSession(NewSession):
    session_id: str
    replay_from: ReplayFrom | None = None
    cursor_id: str | None = None


@frozen
class AboutSession:
    session_id: str


@frozen
class AboutTerminal:
    session_id: str
    terminal_id: str


@frozen
class SendPrompt(AboutSession):
    prompt: tuple[Json, ...]
    idempotency_key: str | None = None


@frozen
class SetOption(AboutSession):
    config_id: str
    value: str
    type: str = "id"


@frozen
class SetMode(AboutSession):
    mode_id: str


@frozen
class SetModel(AboutSession):
    model_id: str


@frozen
class SetTitle(AboutSession):
    title: str


@frozen
class ListSessions:
    cwd: str | None = None
    cursor: str | None = None


@frozen
class Authenticate:
    method_id: str


def read(kind: type[T], params: Any) -> T:
    """Read `params` as a `kind`, or raise an invalid-params error that names each field at fault."""
    try:
        return strict(kind, {} if params is None else params, "params")
    except Misshapen as error:
        raise invalid_params(f"Invalid params: {error}.") from None


def read_prompt(blocks: tuple[Json, ...], features: Features, *, lenient: bool) -> tuple[Block, ...]:
    """The content of a prompt. If `lenient`, embedded context and audio are taken even though not advertised."""
    content: list[Block] = []
    embedded = lenient or features.embedded_context
    for number, block in enumerate(blocks):
        match block:
            case {"type": "text", "text": str(text)}:
                content.append(whole_characters(text))
            case {"type": "image", "data": str(data), "mimeType": str(mime_type)} if features.images:
                content.append(Image(data, mime_type))
            case {"type": "resource_link", "uri": str(uri), "name": str(name)}:
                content.append(Link(uri, name))
            case {"type": "resource", "resource": {"uri": ""}}:
                raise invalid_params(f"prompt[{number}] is a resource with an empty uri.")
            case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)} as resource} if embedded:
                content.append(Resource(uri, _mime_type(resource), text=text))
            case {"type": "resource", "resource": {"uri": str(uri), "blob": str(blob)} as resource} if embedded:
                content.append(Resource(uri, _mime_type(resource), blob=blob))
            case {"type": "audio", "data": str(), "mimeType": str(mime_type)} if lenient:
                content.append(f"\n[Audio] ({mime_type}) was attached, but cannot be passed on.\n")
            case _:
                kind = f"{block.get('type')!r:.40}"
                raise invalid_params(f"prompt[{number}], of type {kind}, is malformed or is not supported.")
    if not content:
        raise invalid_params("The prompt is empty.")
    return _unwrapped(content) if is_from_avante(blocks) else tuple(content)


def is_from_avante(blocks: tuple[Json, ...]) -> bool:
    """avante.nvim gives no name in `initialize`, and is known by how it ends a prompt."""
    return bool(blocks) and str(blocks[-1].get("text")).startswith(_AVANTE_ENDING)


def _unwrapped(content: list[Block]) -> tuple[Block, ...]:
    """avante sends its open file, and then the last few prompts, newest first. Their wrapping hides a slash command."""
    wrapped = [block for block in content if isinstance(block, str) and block.startswith(_AVANTE_OPENING)]
    if not wrapped:
        return tuple(content)
    typed = wrapped[0].removeprefix(_AVANTE_OPENING).removesuffix(_AVANTE_CLOSING)
    others = [block for block in content[:-1] if block not in wrapped]
    # After a command the file would be taken for its argument, and before other words for the prompt's title.
    return (*others, typed) if typed.startswith("/") else (typed, *others)


def _mime_type(resource: Json) -> str | None:
    mime_type = resource.get("mimeType")
    return mime_type if isinstance(mime_type, str) else None
