"""Events as ACP messages: what the versions have in common. A renderer serves one thread on one connection."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from acptree.protocol import events as ev
from acptree.protocol.acp.initialize import ClientCapabilities
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Field, FieldKind, Form, Permission


def present(**fields: Any) -> Json:
    """An object without its absent fields, since a JSON null crashes some editors."""
    return {name: value for name, value in fields.items() if value is not None}


def update(kind: str, /, **fields: Any) -> Json:
    return present(sessionUpdate=kind, **fields)


def chunk(role: ev.Role, message_id: str, content: ev.Block) -> Json:
    return {"sessionUpdate": role + "_chunk", "messageId": message_id, "content": block(content)}


def block(content: ev.Block) -> Json:
    match content:
        case str():
            return {"type": "text", "text": content}
        case ev.Image(data, mime_type):
            return {"type": "image", "data": data, "mimeType": mime_type}
        case ev.Link(uri, name):
            return {"type": "resource_link", "uri": uri, "name": name}
        case ev.Resource(uri, mime_type, text, blob):
            return {"type": "resource", "resource": present(uri=uri, mimeType=mime_type, text=text, blob=blob)}


def thread_info(thread: ev.ThreadInfo) -> Json:
    updated = thread.updated and datetime.fromtimestamp(thread.updated, UTC).isoformat(timespec="milliseconds")
    folders = {"cwd": thread.cwd, "additionalDirectories": thread.extra_directories or None}
    return present(sessionId=thread.id, **folders, title=thread.title, updatedAt=updated or None)


def plan_entries(plan: ev.Plan) -> list[Json]:
    return [{"content": entry.content, "priority": entry.priority, "status": entry.status} for entry in plan.entries]


def state(activity: ev.Running | ev.Idle) -> Json:
    if isinstance(activity, ev.Running):
        return {"state": "requires_action" if activity.waiting else "running"}
    outcome = activity.outcome
    if isinstance(outcome, Exception):
        return {"state": "idle", "stopReason": "error", "error": outcome.to_json()}
    return present(state="idle", stopReason=outcome and outcome.value)


def permission_outcome(option_id: str | None) -> Json:
    return {
        "outcome": {"outcome": "cancelled"} if option_id is None else {"outcome": "selected", "optionId": option_id}
    }


def form(question: Form) -> Json:
    if question.original:
        return question.original
    schema = {
        "type": "object",
        "properties": {field.name: _property(field) for field in question.fields},
        "required": [field.name for field in question.fields if field.required],
    }
    return present(mode="form", message=question.message, requestedSchema=schema, toolCallId=question.tool_id)


def _property(field: Field) -> Json:
    schema = present(type=field.kind.value, title=field.title, description=field.description, default=field.default)
    choices = [present(const=each.value, title=each.name, description=each.description) for each in field.choices]
    if field.kind is FieldKind.MANY:
        return {**schema, "items": {"anyOf": choices}}
    return {**schema, "oneOf": choices} if choices else schema


class Renderer(ABC):
    option_key: str
    group_key: str

    def __init__(self, client: ClientCapabilities) -> None:
        self.client = client
        self.replaying = False

    @abstractmethod
    def render(self, event: ev.Event) -> Iterator[Json]:
        """The `update` of each session/update that shows `event`. This body serves the events that never differ."""
        match event:
            case ev.Chunk(role, message_id, text):
                yield chunk(role, message_id, text)
            case ev.Cursor(message_id) if self.client.cursors:
                anchor = {"type": "user_message", "messageId": message_id, "position": "before"}
                yield update("cursor_update", cursorId=message_id, anchor=anchor, capabilities={"fork": {}})
            case ev.Commands():
                yield update("available_commands_update", availableCommands=self.commands(event))
            case ev.Options():
                yield update("config_option_update", configOptions=self.options(event))
            case ev.Title(title):
                yield update("session_info_update", title=title)
            case ev.Usage(used, size, cost):
                money = None if cost is None else {"amount": cost, "currency": "USD"}
                yield update("usage_update", used=used, size=size, cost=money)
            case ev.Notice(text, severity):
                title, _, rest = text.strip().partition("\n")
                yield update("notice", severity=severity.value, title=title, description=rest.strip() or None)
            case ev.Compaction(compaction_id, status, detail):
                summary = [block(detail)] if detail and status == "completed" else None
                error = detail if status == "failed" else None
                yield update(
                    "compaction_update", compactionId=compaction_id, status=status, summary=summary, error=error
                )

    @abstractmethod
    def opened(self, options: ev.Options, commands: ev.Commands) -> Json:
        """The result of opening a thread, without its id."""

    @abstractmethod
    def before_opened(self, state: ev.Running | ev.Idle, standing: list[ev.Event], *, replayed: bool) -> Iterator[Json]:
        """What goes between the history of a stored thread and the result of opening it.

        It takes out of `standing` what it has shown.
        """

    @abstractmethod
    def accepted(self, message_id: str) -> Json | None:
        """The result of a prompt that has entered the conversation, unless that must wait for the turn's end."""

    @abstractmethod
    def finished(self, reason: ev.StopReason) -> Json | None:
        """The result of a prompt that is still unanswered at its end. None if that means that it never got in."""

    @abstractmethod
    def commands(self, menu: ev.Commands) -> list[Json]: ...

    @abstractmethod
    def diff(self, diff: ev.Diff) -> Json: ...

    @abstractmethod
    def status(self, status: ev.ToolStatus) -> str: ...

    def permission(self, question: Permission) -> Json:
        options = [{"optionId": each.id, "name": each.name, "kind": each.kind.value} for each in question.options]
        return {"options": options, "toolCall": self.tool_call(question.tool)}

    def options(self, pickers: ev.Options) -> list[Json]:
        return [
            {
                self.option_key: option.id,
                "name": option.name,
                **present(category=option.category or None),
                "type": "select",
                "currentValue": option.value,
                "options": self._choices(option.choices),
                **option.extra,
            }
            for option in pickers.options
        ]

    def _choices(self, choices: tuple[ev.Choice, ...]) -> list[Json]:
        groups: dict[str | None, list[Json]] = {}
        for each in choices:
            groups.setdefault(each.group, []).append(
                present(value=each.value, name=each.name, description=each.description) | each.extra
            )
        if None in groups:
            return list(itertools.chain(*groups.values()))
        return [{self.group_key: group, "name": group, "options": members} for group, members in groups.items()]

    def tool_call(self, call: ev.ToolCall) -> Json:
        return present(
            toolCallId=call.id,
            title=call.title,
            name=call.name,
            kind=call.kind,
            status=call.status and self.status(call.status),
            content=None if call.content is None else self.tool_content(call.content),
            locations=None
            if call.locations is None
            else [present(path=at.path, line=at.line) for at in call.locations],
            rawInput=call.input,
        )

    def tool_content(self, content: ev.ToolContent) -> list[Json]:
        return list(map(self._tool_item, content))

    def _tool_item(self, item: ev.Block | ev.Diff | ev.SessionLink) -> Json:
        if isinstance(item, ev.SessionLink):
            return {"type": "session", "sessionId": item.id}
        return self.diff(item) if isinstance(item, ev.Diff) else {"type": "content", "content": block(item)}
