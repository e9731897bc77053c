"""The JSON schema of each ACP method, derived from the official Python package's models and kept on disk."""

import functools
import importlib
import importlib.metadata
import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

Schema = dict[str, Any]

NULL = {"type": "null"}

MODULES = {1: "acp.schema", 2: "acp.experimental.v2.schema"}

# Method → the stem of its models' names, to which "Request" and "Response" are added. A version that has no such
# model has no such method.
REQUESTS = {
    "client": {
        "initialize": "Initialize",
        "authenticate": "Authenticate",
        "logout": "Logout",
        "auth/login": "LoginAuth",
        "auth/logout": "LogoutAuth",
        "auth/status": "AuthStatus",
        "quota/status": "QuotaStatus",
        "providers/list": "ListProviders",
        "providers/set": "SetProvider",
        "providers/disable": "DisableProvider",
        "session/new": "NewSession",
        "session/load": "LoadSession",
        "session/resume": "ResumeSession",
        "session/list": "ListSessions",
        "session/close": "CloseSession",
        "session/delete": "DeleteSession",
        "session/fork": "ForkSession",
        "session/rewind": "RewindSession",
        "session/archive": "ArchiveSession",
        "session/unarchive": "UnarchiveSession",
        "session/status": "SessionStatus",
        "session/options": "SessionOptions",
        "session/set_title": "SetSessionTitle",
        "session/set_mode": "SetSessionMode",
        "session/set_config_option": "SetSessionConfigOption",
        "session/prompt": "Prompt",
        "tool_call/cancel": "CancelToolCall",
        "terminal/cancel": "CancelTerminal",
    },
    "agent": {
        "session/request_permission": "RequestPermission",
        "elicitation/create": "CreateElicitation",
        "fs/read_text_file": "ReadTextFile",
        "fs/write_text_file": "WriteTextFile",
        "terminal/create": "CreateTerminal",
        "terminal/output": "TerminalOutput",
        "terminal/release": "ReleaseTerminal",
        "terminal/wait_for_exit": "WaitForTerminalExit",
        "terminal/kill": "KillTerminal",
        "mcp/message": "MessageMcp",
    },
}

# Method → its model's name, or its names in v1 and v2.
NOTIFICATIONS = {
    "client": {
        "session/cancel": "CancelNotification CancelSessionNotification",
        "mcp/message": "MessageMcpNotification",
        "$/cancel_request": "CancelRequestNotification",
    },
    "agent": {
        "session/update": "SessionNotification UpdateSessionNotification",
        "elicitation/complete": "CompleteElicitationNotification",
        "auth/status_update": "AuthStatusUpdateNotification",
        "quota/status_update": "QuotaStatusUpdateNotification",
        "$/cancel_request": "CancelRequestNotification",
    },
}

# The further fields that may be left out and may not be null, by version and model.
_LISTS = "availableCommands configOptions"
_IN_BOTH = {"AuthStatusResponse": "accounts", "AuthStatusUpdateNotification": "accounts"}
NEVER_NULL = {
    1: {
        **_IN_BOTH,
        "ToolCallStart": "content kind locations status",
        "CreateTerminalRequest": "args env",
        "TerminalAuthMethod": "args env",
        "SessionInfo": "additionalDirectories",
    },
    2: {
        **_IN_BOTH,
        "InitializeResponse": "authMethods",
        **{f"{stem}Response": _LISTS for stem in ("NewSession", "ResumeSession", "ForkSession", "SessionOptions")},
    },
}


@functools.cache
def definitions(version: int) -> dict[str, Schema]:
    """Return a version's schemas, with their references resolved.

    The keys are "<sender> <request|notification|result> <method>", and "error".
    """
    package = importlib.metadata.version("agent-client-protocol")
    recipe = zlib.crc32(Path(__file__).read_bytes())
    path = platformdirs.user_cache_path("acptree") / f"schema-v{version}-{package}-{recipe:08x}.json"
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        stored = _derive(version)  # takes seconds
        _store(path, stored)
    for definition in stored["defs"].values():
        _link(definition, stored["defs"])
    return {key: _link(root, stored["defs"]) for key, root in stored["roots"].items()}


def _derive(version: int) -> dict[str, Any]:
    from pydantic import TypeAdapter

    module = importlib.import_module(MODULES[version])
    names = {"error": "Error"}
    for sender, receiver in (("client", "agent"), ("agent", "client")):
        names |= {f"{sender} notification {method}": name for method, name in NOTIFICATIONS[sender].items()}
        for method, stem in REQUESTS[sender].items():
            names[f"{sender} request {method}"] = f"{stem}Request"
            names[f"{receiver} result {method}"] = f"{stem}Response"
    names["client request session/set_config_option"] = " ".join(
        f"SetSessionConfigOption{kind}Request" for kind in ("Select", "Id", "Boolean", "Other")
    )
    adapters: list[Any] = []
    for key, choices in names.items():
        models = [getattr(module, name) for name in choices.split() if hasattr(module, name)]
        if models:
            adapters.append((key, "validation", TypeAdapter(functools.reduce(lambda a, b: a | b, models))))
    roots, shared = TypeAdapter.json_schemas(adapters, by_alias=True)
    for name, fields in NEVER_NULL[version].items():
        for field in fields.split():
            with suppress(KeyError, ValueError):  # A later package may have mended or renamed it.
                shared["$defs"][name]["properties"][field]["anyOf"].remove(NULL)
    return {"roots": {key: _tidy(root) for (key, _), root in roots.items()}, "defs": _tidy_each(shared["$defs"])}


def _tidy(schema: Schema) -> Schema:
    """Drop the prose, and restore what the models lose: a variant's tag is required, although it has a default."""
    tidy = {key: value for key, value in schema.items() if key not in ("title", "description", "default", "examples")}
    tidy.pop("discriminator", None)
    choices = tidy.pop("oneOf", None) or tidy.get("anyOf")
    if choices:
        # The models let every optional field be null. One with a default of its own may only be left out.
        nullable = schema.get("default") is None
        tidy["anyOf"] = [_tidy(choice) for choice in choices if nullable or choice != NULL]
    for key in ("items", "additionalProperties"):
        if isinstance(tidy.get(key), dict):
            tidy[key] = _tidy(tidy[key])
    if "properties" in tidy:
        tidy["properties"] = _tidy_each(tidy["properties"])
        tidy["tags"] = {name: field["const"] for name, field in tidy["properties"].items() if "const" in field}
        if tidy["tags"] == {"type": "object"}:  # a form's schema, whose `type` really is optional
            tidy["tags"] = {}
        tidy["required"] = sorted({*tidy.get("required", ()), *tidy["tags"]})
    return tidy


def _tidy_each(schemas: dict[str, Schema]) -> dict[str, Schema]:
    return {name: _tidy(schema) for name, schema in schemas.items()}


def _link(node: Any, defs: dict[str, Schema]) -> Any:
    """Replace each reference by the definition itself, since looking them up is most of a validator's time."""
    if isinstance(node, dict):
        if isinstance(node.get("$ref"), str):
            target = defs[node["$ref"].rpartition("/")[2]]
            return _link(target, defs) if "$ref" in target else target
        node.update({key: _link(value, defs) for key, value in node.items()})
    elif isinstance(node, list):
        node[:] = [_link(value, defs) for value in node]
    return node


def _store(path: Path, stored: dict[str, Any]) -> None:
    draft = path.with_suffix(f".{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(stored), encoding="ascii")
        draft.replace(path)
    except OSError:
        pass  # a read-only home only costs time
