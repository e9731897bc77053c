"""Our result of `initialize`, from that of the agent."""

from typing import Any

from attrs import Factory, frozen

from acptree.protocol.acp.initialize import ClientCapabilities, Features, greeting
from acptree.protocol.acp.render import present
from acptree.protocol.identity import LOGIN_FLAG
from acptree.protocol.jsonrpc.framing import Json, besides
from acptree.protocol.structure import lenient


@frozen
class _Greeting:
    agent_capabilities: Json = Factory(dict)
    agent_info: Json = Factory(dict)
    auth_methods: tuple[Json, ...] = ()


def _members(holder: Json, name: str) -> Json:
    members = holder.get(name)
    return members if isinstance(members, dict) else {}


def relayed_greeting(client: ClientCapabilities, title: str, result: Json) -> tuple[Features, Json]:
    agent = lenient(_Greeting, result)
    can = agent.agent_capabilities
    features = _features(title, agent.agent_capabilities)
    session = _members(can, "sessionCapabilities")
    methods = [_auth_method(method, client.version) for method in agent.auth_methods]
    if client.version == 1:
        # A thread is closed by ending its process, and resumed by dropping what a load replays.
        session = session | present(close={}, resume={} if can.get("loadSession") else None)
        return features, {
            **result,
            "authMethods": methods,
            "agentCapabilities": {**can, "sessionCapabilities": session},
        }
    ours = greeting(client, features)
    # Methods that we do not know pass through, so the capabilities that go with them must too.
    further = besides(can, "loadSession", "promptCapabilities", "mcpCapabilities", "sessionCapabilities")
    further["session"] = besides(session, "list", "resume", "close") | ours["capabilities"]["session"]
    if "auth" in further:
        further["auth"] = besides(_members(can, "auth"), "logout")
    info = ours["info"] | agent.agent_info
    return features, ours | present(info=info, capabilities=further, authMethods=methods, _meta=result.get("_meta"))


def _features(title: str, can: Json) -> Features:
    def offers(group: str, name: str) -> bool:
        return _members(can, f"{group}Capabilities").get(name) not in (None, False)

    return Features(
        title,
        images=offers("prompt", "image"),
        embedded_context=offers("prompt", "embeddedContext"),
        mcp_transports=frozenset(["stdio", *(kind for kind in ("http", "sse") if offers("mcp", kind))]),
        extra_directories=offers("session", "additionalDirectories"),
        fork=offers("session", "fork"),
        set_title=offers("session", "title"),
        delete=offers("session", "delete"),
        lists=offers("session", "list"),
        own=False,
    )


def _auth_method(method: Json, version: int) -> Json:
    if method.get("type") == "terminal":
        # The editor appends these to our command, which then runs the agent's alone.
        method = {**method, "args": [LOGIN_FLAG, *(method.get("args") or ())]}
    if version == 1:
        return method
    env: list[Any] = [{"name": name, "value": value} for name, value in _members(method, "env").items()]
    return {"type": "agent", **besides(method, "id", "env"), **present(methodId=method.get("id"), env=env or None)}
