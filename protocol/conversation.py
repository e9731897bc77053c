"""A conversation reduced to what a person reads later: what was said, which tools ran, and what failed. No I/O."""

import enum
from collections.abc import Iterable, Iterator

from attrs import define, field

from acptree.protocol import events as ev
from acptree.protocol.text import coded, fenced, quoted

OUTPUT_KEPT = 2_000  # characters at the end of a failed call's output


class Who(enum.StrEnum):
    USER = "user"
    AGENT = "agent"
    TOOL = "tool"
    FAILURE = "failure"


@define
class Entry:
    who: Who
    text: str  # of a tool, its title
    failed: bool = False
    exit_status: int | None = field(default=None, metadata={"json": "exit_status"})
    output: str = ""


def entries_of(events: Iterable[ev.Event]) -> list[Entry]:
    entries: list[Entry] = []
    said: dict[str, Entry] = {}
    calls: dict[str, Entry] = {}
    for event in events:
        match event:
            case ev.Message(ev.Role.USER | ev.Role.AGENT as role, message_id, content):
                entry = said.get(message_id) or _added(entries, Who[role.name])
                entry.text = "".join(map(_as_text, content))
            case ev.Chunk(ev.Role.USER | ev.Role.AGENT as role, message_id, text):
                if not entries or said.get(message_id) is not entries[-1]:
                    said[message_id] = _added(entries, Who[role.name])
                said[message_id].text += text
            case ev.ToolCall() if not event.id.startswith(ev.QUESTION_CARD):
                entry = calls[event.id] = calls.get(event.id) or _added(entries, Who.TOOL)
                entry.text = event.title or entry.text
                entry.failed |= event.status is ev.ToolStatus.FAILED
                if event.status is ev.ToolStatus.FAILED:
                    texts = (each for each in event.content or () if isinstance(each, str))
                    entry.output = "\n".join(filter(None, [entry.output, *texts]))[-OUTPUT_KEPT:]
            case ev.TerminalOutput(call_id, text) if call_id in calls:
                calls[call_id].output = (calls[call_id].output + text)[-OUTPUT_KEPT:]
            case ev.TerminalExit(call_id, code) if call_id in calls:
                calls[call_id].exit_status = code
                calls[call_id].failed |= bool(code)
    for entry in calls.values():
        entry.output = entry.output if entry.failed else ""
    return [each for each in entries if each.text.strip() or each.who is Who.TOOL]


def _added(entries: list[Entry], who: Who) -> Entry:
    entries.append(Entry(who, ""))
    return entries[-1]


def _as_text(block: ev.Block) -> str:
    if isinstance(block, str):
        return block
    return "[an image]" if isinstance(block, ev.Image) else f" [{block.uri}] "


def last_turn(entries: list[Entry]) -> list[Entry]:
    return entries[max((at for at, each in enumerate(entries) if each.who is Who.USER), default=0) :]


def as_markdown(entries: Iterable[Entry]) -> str:
    return "\n\n".join(_paragraphs(entries)) + "\n"


def _paragraphs(entries: Iterable[Entry]) -> Iterator[str]:
    heading = None
    for entry in entries:
        wanted = "## User" if entry.who is Who.USER else "## Agent"
        if wanted != heading or entry.who is Who.USER:
            heading = wanted
            yield heading
        match entry.who:
            case Who.TOOL:
                ending = f" failed with exit status {entry.exit_status}" if entry.exit_status else " failed"
                yield f"- {coded(entry.text or 'a tool call', 2_000)}{ending if entry.failed else ''}"
                if entry.output.strip():
                    yield fenced(entry.output.strip("\n"))
            case Who.FAILURE:
                yield quoted(f"This turn failed. {entry.text}").rstrip("\n")
            case _:
                yield entry.text.strip("\n")
