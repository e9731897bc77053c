"""The threads of an agent that is only relayed, as far as they can be told from the messages that pass."""

import time
from typing import Any

import attrs
import trio

from acptree.protocol.jsonrpc.framing import Json

OPENS = ("session/new", "session/fork", "session/load", "session/resume")
ENDS = ("session/close", "session/delete")
QUESTIONS = ("session/request_permission", "elicitation/create")


@attrs.define
class _Thread:
    project: str | None
    title: str | None = None
    cost: float | None = None
    running: bool = False  # in ACP v2, where a prompt is answered before its turn
    state: str = "idle"
    updated: float = attrs.Factory(time.time)


@attrs.frozen
class _Asked:
    method: str
    thread_id: str | None
    cwd: str | None


def _text(holder: Any, name: str) -> str | None:
    value = holder.get(name) if isinstance(holder, dict) else None
    return value if isinstance(value, str) else None


class RelayedThreads:
    def __init__(self, engine: str, used: trio.Event) -> None:
        """`used` is set when the editor asks for its first thread."""
        self._engine, self._used = engine, used
        self._threads: dict[str | None, _Thread] = {}
        self._open: dict[tuple[bool, int | str], _Asked] = {}  # by whether the editor asked, and the id

    def overhear(self, from_editor: bool, message: Any) -> None:
        match message:
            case {"method": "session/update", "params": {"sessionId": str(thread_id), "update": dict(update)}}:
                if thread_id in self._threads and not str(update.get("sessionUpdate")).endswith("_chunk"):
                    self._updated(thread_id, update)
            case {"id": int(request_id) | str(request_id), "method": str(method), "params": dict(params)}:
                asked = _Asked(method, _text(params, "sessionId"), _text(params, "cwd"))
                self._open[from_editor, request_id] = asked
                if method in OPENS:
                    self._used.set()
                self._settle(asked.thread_id)
            case {"method": "$/cancel_request", "params": {"requestId": int(request_id) | str(request_id)}}:
                # An editor need not answer a question that was withdrawn.
                if not from_editor and (withdrawn := self._open.pop((False, request_id), None)):
                    self._settle(withdrawn.thread_id)
            case {"id": int(request_id) | str(request_id)} if "method" not in message:
                if answered := self._open.pop((not from_editor, request_id), None):
                    self._answered(answered, message)

    def _answered(self, asked: _Asked, response: Json) -> None:
        if response.get("error") is None and asked.method in OPENS:
            if thread_id := _text(response.get("result"), "sessionId") or asked.thread_id:
                self._threads.setdefault(thread_id, _Thread(asked.cwd))
        elif response.get("error") is None and asked.method in ENDS:
            self._threads.pop(asked.thread_id, None)
        self._settle(asked.thread_id)

    def _updated(self, thread_id: str, update: Json) -> None:
        thread = self._threads[thread_id]
        match update:
            case {"sessionUpdate": "session_info_update", "title": str() | None as title}:
                thread.title = title
            case {"sessionUpdate": "usage_update", "cost": {"amount": int(cost) | float(cost)}}:
                thread.cost = cost
            case {"sessionUpdate": "state_update", "state": state}:
                thread.running = state != "idle"
                self._settle(thread_id)

    def _settle(self, thread_id: str | None) -> None:
        if thread := self._threads.get(thread_id):
            methods = {asked.method for asked in self._open.values() if asked.thread_id == thread_id}
            working = thread.running or "session/prompt" in methods
            state = "waiting" if methods.intersection(QUESTIONS) else "working" if working else "idle"
            if state != thread.state:
                thread.state, thread.updated = state, time.time()

    def summaries(self) -> list[Json]:
        """As `Session.summary` gives them."""
        same = {"engine": self._engine, "durable": False, "editors": 1, "relayed": True}
        return [
            {"id": thread_id, **attrs.asdict(thread, filter=attrs.filters.exclude("running")), **same}
            for thread_id, thread in self._threads.items()
        ]
