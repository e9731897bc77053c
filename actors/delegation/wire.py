"""What `acptree mcp` and the thread above it tell each other, as JSON. The readers raise one of MALFORMED."""

import math

import attrs

from acptree.protocol import events as ev
from acptree.protocol.acp import parse
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.acp.v1 import V1
from acptree.protocol.calls import Call
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Permission

# A delegate has its own workspace, so `edits_workspace` would say nothing of the thread's.
_OF_A_CALL = tuple(each.name for each in attrs.fields(Call) if each.name not in ("card", "edits_workspace", "preview"))


def _from_subagent(subagent: ev.Subagent) -> list[str]:
    return [subagent.id, subagent.title, subagent.task]


def _to_subagent(named: list[str]) -> ev.Subagent:
    subagent_id, title, task = map(str, named)
    return ev.Subagent(subagent_id, title, None, task)


def from_permission(question: Permission) -> Json:
    card = question.tool
    params = V1(ClientCapabilities(1)).permission(attrs.evolve(question, original=None))
    return {**params, "name": card.name, "subagent": card.subagent and _from_subagent(card.subagent)}


def to_permission(params: Json) -> Permission:
    question = parse.permission(params)
    subagent = _to_subagent(params["subagent"]) if params["subagent"] else None
    return Permission(attrs.evolve(question.tool, name=params["name"], subagent=subagent), question.options)


def from_call(call: Call) -> Json:
    return {"card": from_permission(Permission(call.card, ())), **{name: getattr(call, name) for name in _OF_A_CALL}}


def to_call(given: Json) -> Call:
    facts = {name: tuple(given[name]) if isinstance(given[name], list) else given[name] for name in _OF_A_CALL}
    return Call(card=to_permission(given["card"]).tool, **facts)  # type: ignore[arg-type]


def from_step(subagent: ev.Subagent, step: ev.Running | ev.Usage | ev.Idle) -> Json:
    about = {"subagent": _from_subagent(subagent)}
    match step:
        case ev.Usage():
            return {**about, "usage": [step.used, step.size, step.cost]}
        case ev.Idle(Failure() as failure):
            return {**about, "error": failure.message}
        case ev.Idle(ev.StopReason() as reason):
            return {**about, "stop": reason.value}
    return about


def to_step(given: Json) -> ev.FromSubagent:
    step: ev.Event = ev.Running()
    match given:
        case {"usage": [used, size, cost]}:
            if cost is not None and not 0 <= cost < math.inf:
                raise ValueError(cost)
            step = ev.Usage(int(used), int(size), cost)
        case {"error": str(message)}:
            step = ev.Idle(Failure("stopped", message))
        case {"stop": reason}:
            step = ev.Idle(ev.StopReason(reason))
    return ev.FromSubagent(_to_subagent(given["subagent"]), step)
