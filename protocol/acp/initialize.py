"""`initialize`: what the client can do, and what we tell it that we can do."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

from acptree.protocol.identity import LOGIN_FLAG, NAME, VERSION
from acptree.protocol.jsonrpc.errors import UNSUPPORTED_VERSION, RpcError, invalid_params
from acptree.protocol.jsonrpc.framing import Json

VERSIONS = (1, 2)

_CODECOMPANION = "codecompanion.nvim"
# These get the disk, whatever they offer. CodeCompanion reads the disk and writes the buffer, which wipes typing.
# agent-shell may stop in the middle of a read, to ask its user about reloading.
_EDITORS_WITHOUT_FILES = (_CODECOMPANION, "agent-shell")


class Login(NamedTuple):
    """A way to sign in. `command` is the adapter's own command line, which does it in a terminal given the login flag.

    Without a command the user signs in elsewhere, and `name` says where.
    """

    id: str
    name: str
    command: tuple[str, ...] = ()


class AuthState(enum.Enum):
    AUTHENTICATED = "authenticated"
    UNAUTHENTICATED = "unauthenticated"
    UNKNOWN = "unknown"


class Features(NamedTuple):
    """What an engine offers."""

    title: str
    images: bool = True
    embedded_context: bool = False
    mcp_transports: frozenset[str] = frozenset()  # of "stdio", "http" and "sse"
    extra_directories: bool = False
    fork: bool = False
    set_title: bool = False
    login: Login | None = None
    delete: bool = True
    lists: bool = True
    system_prompt: bool = False
    own: bool = True  # False for another ACP agent, which answers `auth/status` and steering itself if it can


class ClientCapabilities(NamedTuple):
    """The editor at the other end, and the version agreed with it."""

    version: int
    name: str = "editor"
    forms: bool = False
    notices: bool = False
    compaction: bool = False
    files: bool = False  # it reads and writes them for us
    bare_questions: bool = False  # it shows only the title of a question, and words of its own for the answers
    repeats_always: bool = False  # after an answer of the kind "always", it gives that to every question unasked
    cursors: bool = False
    subagents: bool = False
    terminal_key: str | None = None  # the `_meta` key under which a v1 client takes command output
    terminal_auth: bool = False
    meta_terminal_auth: bool = False
    offers: Mapping[str, Any] = {}  # all that it can do, as v1 spells it


def read_client(params: Any) -> ClientCapabilities:
    requested = _at(params, "protocolVersion")
    if type(requested) is not int or not 0 <= requested <= 0xFFFF:
        raise invalid_params("initialize needs protocolVersion, a whole number from 0 to 65535.")
    speaks_v2 = _at(params, "info") is not None
    if requested < min(VERSIONS) and speaks_v2:
        supported = {"requested": requested, "supported": list(VERSIONS)}
        raise RpcError(UNSUPPORTED_VERSION, f"ACP version {requested} is not supported.", supported)
    version = requested if requested in VERSIONS else max(VERSIONS)
    if requested == 2 and not (_at(params, "info", "name") and isinstance(_at(params, "info", "version"), str)):
        raise invalid_params("initialize in ACP version 2 needs info, with a name and a version.")
    can = _at(params, "capabilities" if version == 2 else "clientCapabilities")
    name = str(_at(params, "info" if version == 2 else "clientInfo", "name") or "editor")
    if name.casefold() in _EDITORS_WITHOUT_FILES:
        can = {key: value for key, value in _object(can).items() if key != "fs"}
    keys = [key for key in ("terminal_output_delta", "terminal_output") if _at(can, "_meta", key) is True]
    return ClientCapabilities(
        version=version,
        name=name,
        forms=isinstance(_at(can, "elicitation", "form"), dict),
        notices=version == 2 or isinstance(_at(can, "session", "notices"), dict),
        compaction=version == 2 or isinstance(_at(can, "session", "compaction"), dict),
        files=version == 1 and all(_at(can, "fs", key) is True for key in ("readTextFile", "writeTextFile")),
        bare_questions=name.casefold() == _CODECOMPANION,
        cursors=version == 2 or isinstance(_at(can, "session", "cursors"), dict),
        subagents=version == 2 or isinstance(_at(can, "subagents"), dict),
        terminal_key=keys[0] if keys else None,
        terminal_auth=_at(can, "auth", "terminal") not in (None, False),
        meta_terminal_auth=_at(can, "_meta", "terminal-auth") is True,
        offers=_v1_offers(can) if version == 2 else _object(can),
    )


def _v1_offers(can: Any) -> Json:
    """What a v2 client can do. Command output reaches us in the way that Zed takes it."""
    return {
        "session": _markers(notices=True, compaction=True),
        "auth": {"terminal": _at(can, "auth", "terminal") is not None},
        "elicitation": _object(_at(can, "elicitation")),
        "_meta": {**_object(_at(can, "_meta")), "terminal_output": True},
    }


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def greeting(client: ClientCapabilities, features: Features) -> Json:
    """The result of `initialize`."""
    info = {"name": NAME, "title": features.title, "version": VERSION}
    session = _markers(
        delete=features.delete,
        fork=features.fork,
        title=features.set_title,
        additionalDirectories=features.extra_directories,
    )
    if features.system_prompt:
        session["systemPrompt"] = {"mode": {"override": {}}}
    auth: Json = {"auth": {"status": {}}} if features.own else {}
    meta = {"_meta": {"steering": {"supported": True}}} if features.own else {}
    prompt = {"image": features.images, "embeddedContext": features.embedded_context}
    mcp = features.mcp_transports
    methods = auth_methods(client, features)
    if client.version == 2:
        session |= {"prompt": _markers(**prompt), "mcp": _markers(stdio="stdio" in mcp, http="http" in mcp)}
        return {
            "protocolVersion": 2,
            "info": info,
            "capabilities": {"session": session, **auth},
            "authMethods": methods,
        } | meta
    capabilities = {
        "loadSession": True,
        "promptCapabilities": {**prompt, "audio": False},
        "mcpCapabilities": {"http": "http" in mcp, "sse": "sse" in mcp},
        "sessionCapabilities": session | _markers(list=features.lists, resume=True, close=True),
        **auth,
    }
    return {"protocolVersion": 1, "agentInfo": info, "agentCapabilities": capabilities, "authMethods": methods} | meta


def _markers(**offered: bool) -> Json:
    return {name: {} for name, yes in offered.items() if yes}


def auth_methods(client: ClientCapabilities, features: Features) -> list[Json]:
    login = features.login
    if login is None:
        return []
    method: Json = {"methodId" if client.version == 2 else "id": login.id, "name": login.name}
    if not login.command:
        return [{**method, "type": "agent"} if client.version == 2 else method]
    if not (client.terminal_auth or (client.meta_terminal_auth and client.version == 1)):
        return []
    method["description"] = f"Opens {features.title} in a terminal. Sign in there, then quit."
    if client.terminal_auth:
        method |= {"type": "terminal", "args": [LOGIN_FLAG]}
    if client.meta_terminal_auth:
        command, *arguments = login.command
        method["_meta"] = {"terminal-auth": {"label": login.name, "command": command, "args": [*arguments, LOGIN_FLAG]}}
    return [method]
