"""What an agent says in ACP v1, as events and questions. It is the reverse of `v1.py`, and forgives what it can."""

import os
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from attrs import evolve, frozen

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.jsonrpc.framing import MALFORMED, Json, besides
from acptree.protocol.questions import Permission, PermissionOption, Verdict
from acptree.protocol.structure import lenient, named

_ROLES = {f"{role.value}_chunk": role for role in ev.Role}


@frozen
class _Call:
    id: str = named("toolCallId", default="")
    status: ev.ToolStatus | None = None
    title: str | None = None
    name: str | None = None
    kind: ev.ToolKind | None = None
    content: tuple[Json, ...] | None = None
    locations: tuple[ev.Location, ...] | None = None
    raw_input: Any = None


@frozen
class _Option:
    option_id: str
    name: str = ""
    kind: Verdict = Verdict.REJECT_ALWAYS  # the one kind that is never chosen on a person's behalf


class Parser:
    """The parser of one session's updates, which it takes in their order."""

    def __init__(self, prompts: Collection[int] = ()) -> None:
        """`prompts` has the `digest` of each earlier prompt, since a replay may join one to what precedes it."""
        self._known = prompts
        self._message: tuple[ev.Role, object] | None = None  # the one under way, with the agent's id for it
        self._message_id = ""
        self._prompts: Counter[int] = Counter()
        self._prompt_id = f"message-{os.urandom(6).hex()}"
        self._answers: Counter[ev.Role] = Counter()  # since that prompt
        self._unseen = ""
        self._ended: dict[str, ev.ToolStatus] = {}

    def parse(self, update: Json) -> ev.Relayed:
        try:
            return ev.Relayed(update, tuple(self._meaning(update)))
        except MALFORMED:
            return ev.Relayed(update, ())

    def prompt_id(self, first: ev.Block) -> str:
        """The id of the next user message. Version 1 gives none for a prompt, so it comes from what a replay shows."""
        self._message = None
        self._answers = Counter()
        key = digest(first)
        self._prompts[key] += 1
        self._prompt_id = f"user-{key:08x}-{self._prompts[key]}"
        return self._prompt_id

    def missed_history(self) -> None:
        """The session goes on without a replay, so an answer's place in it is not known."""
        self._unseen = f"-{os.urandom(4).hex()}"

    def _meaning(self, update: Json) -> Iterator[ev.Event]:
        match update:
            case {"sessionUpdate": str(kind), "content": content} if kind in _ROLES:
                yield self._chunk(_ROLES[kind], update.get("messageId"), _text(_block(content)))
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str()}:
                yield from self._tool_call(update)
            case {"sessionUpdate": "plan"}:
                yield lenient(ev.Plan, update)
            case {"sessionUpdate": "available_commands_update", "availableCommands": list(listed)}:
                yield ev.Commands(tuple(map(_command, listed)))
            case {"sessionUpdate": "session_info_update", "title": str(title)}:
                yield ev.Title(title)
            case {"sessionUpdate": "usage_update", "used": int(used), "size": int(size)}:
                cost = update.get("cost") or {}
                yield ev.Usage(used, size, cost.get("amount") if cost.get("currency") == "USD" else None)
            case {"sessionUpdate": "notice", "title": str(title)}:
                severity = next(
                    (each for each in ev.Severity if each.value == update.get("severity")), ev.Severity.INFO
                )
                yield ev.Notice(f"{title}\n{update.get('description') or ''}".strip(), severity)

    def _chunk(self, role: ev.Role, given: object, text: str) -> ev.Chunk:
        if self._message != (role, given) or (role is ev.Role.USER and not given and digest(text) in self._known):
            if role is ev.Role.USER:
                self._message_id = self.prompt_id(text)
            else:
                # By its place, so that a replay gives it the same.
                self._answers[role] += 1
                placed = f"{self._prompt_id}-{role}-{self._answers[role]}{self._unseen}"
                self._message_id = given if isinstance(given, str) else placed
            self._message = (role, given)
        return ev.Chunk(role, self._message_id, text)

    def _tool_call(self, update: Json) -> Iterator[ev.Event]:
        call = _tool_call(update)
        meta = update.get("_meta") or {}
        if update["sessionUpdate"] == "tool_call":
            self._message = None
            self._ended.pop(call.id, None)
        # Claude says more about a call after its end, which must not open it again.
        call = evolve(call, status=call.status or self._ended.get(call.id))
        if call.status and call.status.final:
            self._ended[call.id] = call.status
        info = meta.get("terminal_info")
        if info:
            call = evolve(call, terminal=ev.Terminal(call.title or "", str(info.get("cwd") or os.getcwd())))
            yield evolve(call, status=None)
        output = meta.get("terminal_output") or meta.get("terminal_output_delta")
        if output:
            yield ev.TerminalOutput(call.id, str(output["data"]))
        ended = meta.get("terminal_exit")
        if ended:
            yield ev.TerminalExit(call.id, ended.get("exit_code"))
        yield call


def digest(first: ev.Block) -> int:
    """The digest of a prompt, from its first block."""
    return zlib.crc32(_text(first).encode(errors="replace"))


def _block(content: Json) -> ev.Block:
    match content:
        case {"type": "image", "data": str(data), "mimeType": str(mime_type)}:
            return ev.Image(data, mime_type)
        case {"text": str(text)}:
            return text
        case {"uri": str(uri)}:
            return ev.Link(uri, str(content.get("name", uri)))
        case {"resource": resource}:
            return lenient(ev.Resource, resource)
    return ""


def _text(block: ev.Block) -> str:
    return block if isinstance(block, str) else getattr(block, "uri", "")


def _tool_content(items: tuple[Json, ...]) -> Iterator[ev.Block | ev.Diff]:
    for item in items:
        match item:
            case {"type": "diff", "path": str(path), "newText": str(new)}:
                old = item.get("oldText")
                yield ev.Diff(path, old if isinstance(old, str) else None, new)
            case {"content": dict(content)}:
                with suppress(*MALFORMED):
                    yield _block(content)


def _tool_call(fields: Json) -> ev.ToolCall:
    call = lenient(_Call, fields)
    content = None if call.content is None else tuple(_tool_content(call.content))
    return ev.ToolCall(call.id, call.status, call.title, call.name, call.kind, content, call.locations, call.raw_input)


def _command(listed: Json) -> ev.Command:
    hint = (listed.get("input") or {}).get("hint")
    extra = besides(listed, "name", "description", "input")
    return ev.Command(str(listed["name"]), listed.get("description") or "", hint, extra)


def options(listed: Any) -> Iterator[ev.Option]:
    """The pickers among a list of config options."""
    for each in listed if isinstance(listed, list) else ():
        with suppress(*MALFORMED):
            groups = [
                (group["name"], group["options"]) if "options" in group else (None, [group])
                for group in each["options"]
            ]
            choices = tuple(choice(member, "value", name) for name, members in groups for member in members)
            extra = besides(each, "id", "name", "category", "type", "currentValue", "options")
            yield ev.Option(each["id"], each["name"], each.get("category") or "", each["currentValue"], choices, extra)


def choice(listed: Json, key: str, group: str | None = None) -> ev.Choice:
    """A choice of an option, a mode or a model, whose value is under `key`."""
    extra = besides(listed, key, "name", "description")
    return ev.Choice(str(listed[key]), str(listed["name"]), listed.get("description"), group, extra=extra)


def permission(params: Json) -> Permission:
    with suppress(*MALFORMED):
        listed = [lenient(_Option, each) for each in params["options"]]
        offered = tuple(PermissionOption(each.option_id, each.name, each.kind) for each in listed)
        return Permission(_tool_call(params["toolCall"]), offered, params)
    raise invalid_params("A permission request needs a toolCall, and options that each have an optionId.")
