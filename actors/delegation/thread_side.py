"""Serving an `acptree mcp` that a thread's engine has started. It reaches that thread alone, and can widen nothing."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import psutil

from acptree.actors.delegation import wire
from acptree.actors.session.actor import Session
from acptree.protocol import events as ev
from acptree.protocol import forms
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.jsonrpc.framing import MALFORMED, Json
from acptree.protocol.jsonrpc.peer import Request
from acptree.runtimes.interface.guards import Cost
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.jobs import programs

SEPARATE_BUDGETS = (
    "--max-cost holds separately for {0} and for its delegate.\n"
    "{0} tells what it has spent only at the end of a turn, so in one turn each can spend what the thread had left."
)


def _lineage(pid: int) -> set[int]:
    with suppress(psutil.Error):
        return {pid, *(each.pid for each in psutil.Process(pid).parents())}
    return set()


class ThreadSide:
    """The other end of one `EnclosingThread`, which is in the process `pid`."""

    def __init__(self, pid: int, sessions: Callable[[], Iterable[Session]]) -> None:
        self._pid = pid
        self._sessions = sessions
        self._session: Session | None = None
        self._has_warned = False

    def on_request(self, request: Request) -> None:
        request.answer_with(partial(self._answer, request.params), withdrawable=True)

    def on_notification(self, method: str, params: Any) -> None:
        if self._session:
            with suppress(*MALFORMED):
                event = ev.warning(str(params["warning"])) if "warning" in params else wire.to_step(params)
                self._session.engine_side.send(event)

    async def _answer(self, params: Any) -> Any:
        session = self._session
        if session is None:
            lineage = await off_loop(_lineage, self._pid, abandon=True)
            own = (each for each in self._sessions() if any(one.pid in lineage for one in programs(each.actor)))
            self._session = next(own, None)
            return self._session and _guards(self._session)
        gate = session.features.permissions
        match params:
            case {"ask": "standing"}:
                self._warn_of_cost(session)
                left = session.features.limits.left
                return {"guards": _guards(session), "left": left, "hasSandbox": gate.sandbox is not None}
            case {"ask": "change", "guards": known}:
                await session.thread.changes.until(lambda: _guards(session) != known)
                return _guards(session)
            case {"ask": "rules"}:
                return await gate.deny_rules()
            case {"ask": "judge", "call": call}:
                return await gate.judge(_read(wire.to_call, call))
            case {"ask": "denial", "call": call}:
                return await gate.denial(_read(wire.to_call, call))
            case {"ask": "passes", "call": call}:
                return await gate.passes(_read(wire.to_call, call))
            case {"ask": "permit", "question": question}:
                return await session.engine_side.permit(_read(wire.to_permission, question))
            case {"ask": "fill", "form": dict(asked)}:
                form = forms.form_for(None, asked)
                return form and await session.engine_side.fill(form)
        raise invalid_params("That is no question of a delegate's.")

    def _warn_of_cost(self, session: Session) -> None:
        thread = session.thread
        if session.features.limits.budget is not None and thread.engine.cost is Cost.OWN_BUDGET:
            if not self._has_warned:
                session.engine_side.send(ev.warning(SEPARATE_BUDGETS.format(thread.runtime.features.title)))
            self._has_warned = True


def _guards(session: Session) -> Json:
    gate = session.features.permissions
    return {"mode": gate.mode.value, "guarded": gate.guarded}


def _read(reader: Callable[[Json], Any], given: Any) -> Any:
    try:
        return reader(given)
    except MALFORMED:
        raise invalid_params("That is no call of a delegate's.") from None
