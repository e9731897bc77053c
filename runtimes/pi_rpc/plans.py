"""pi has no plans of its own. These are the todo lists and checklists of extensions, read as plans. No I/O."""

import re
from collections.abc import Iterator
from typing import Any

from acptree.protocol import events as ev

PENDING = "pending"
IN_PROGRESS = "in_progress"
COMPLETED = "completed"

_STATUSES = {
    **dict.fromkeys(("completed", "complete", "done", "closed", "cancelled", "skipped"), COMPLETED),
    **dict.fromkeys(("in_progress", "in-progress", "in progress", "active", "doing", "running"), IN_PROGRESS),
}
_BOXES = {
    **dict.fromkeys(("☐", "⬜", "◻", "[ ]"), PENDING),
    **dict.fromkeys(("[~]", "[>]", "[-]"), IN_PROGRESS),
    **dict.fromkeys(("☑", "☒", "[x]", "[X]", "[✓]"), COMPLETED),
}
# A list of servers or tests has these too, so they count only beside a box, or in a widget that was a checklist before.
_MARKS = {"○": PENDING, **dict.fromkeys("◐▶→◼", IN_PROGRESS), **dict.fromkeys("✓✔✅", COMPLETED), **_BOXES}
_ITEM = re.compile(rf"[\s\u2500-\u257f]*(?:[-*]|\d+[.)])?\s*({'|'.join(map(re.escape, _MARKS))})\ufe0f?\s+(\S.*)")


def checklist(lines: list[str], *, was_one: bool) -> ev.Plan | None:
    items = [item for item in map(_ITEM.match, lines) if item]
    if not (items and (was_one or any(item[1] in _BOXES for item in items))):
        return None
    return ev.Plan(tuple(ev.PlanEntry(item[2].strip(), _MARKS[item[1]]) for item in items))


class TodoList:
    """An extension's todo list.

    pi's example and most extensions return the whole list. Atomic's tool returns the one item that it changed.
    """

    def __init__(self) -> None:
        self.known = False
        self._entries: dict[str, ev.PlanEntry] = {}

    def take(self, details: Any) -> bool:
        """Take in the details of a tool's result. False if they hold no todos."""
        match details:
            case {"error": str()}:
                return False
            case {"todos": list(todos)} if any(_entries(todos)) or not todos:
                self._entries = dict(_entries(todos))
            case {"action": "delete", "todo": {"id": key}}:
                self._entries.pop(str(key), None)
            case {"todo": {"id": _} as todo} if any(_entries([todo])):
                self._entries.update(_entries([todo]))
            case _:
                return False
        self.known = True
        return True

    def plan(self) -> ev.Plan:
        return ev.Plan(tuple(self._entries.values()))


def _entries(todos: list[Any]) -> Iterator[tuple[str, ev.PlanEntry]]:
    for number, todo in enumerate(todos):
        match todo:
            case {"text": str(text)} | {"content": str(text)} | {"title": str(text)} | {"subject": str(text)}:
                done = True in (todo.get("done"), todo.get("completed"))
                begun = IN_PROGRESS if todo.get("assigned_to_session") else PENDING
                status = COMPLETED if done else _STATUSES.get(str(todo.get("status")).lower(), begun)
                priority = todo["priority"] if todo.get("priority") in ("high", "low") else "medium"
                yield str(todo.get("id", f"#{number}")), ev.PlanEntry(text, status, priority)
