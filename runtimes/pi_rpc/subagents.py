"""Further sessions in the engine's process, as our extension reports them. They speak the thread's own dialect."""

from collections.abc import Callable, Iterable

from attrs import define, frozen

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient, named
from acptree.protocol.text import title_from
from acptree.runtimes.pi_rpc.content import provider_error
from acptree.runtimes.pi_rpc.messages import Beginning, SubagentNews
from acptree.runtimes.pi_rpc.tools import Spilled
from acptree.runtimes.pi_rpc.translate import Translator, readable


@frozen
class _Answer:
    stop_reason: str = ""
    tokens: int = named("usage.totalTokens", default=0)
    cost: float = named("usage.cost.total", default=0.0)


@define
class Child:
    subagent: ev.Subagent
    translator: Translator
    beginning: Beginning
    emit: Callable[[ev.Event], None]
    outcome: ev.Outcome = ev.StopReason.END_TURN


class Subagents:
    """The subagents of one process."""

    def __init__(self, emit: Callable[[ev.Event], None], parent: Translator) -> None:
        self._emit = emit
        self._parent = parent
        self._working: dict[str, Child] = {}
        self._costs: dict[str, float] = {}

    def caller_of(self, call: str) -> tuple[Child, str] | None:
        """Return the session that has announced a call which the extension names, and its own id for that."""
        session, _, own = call.partition("/")
        child = self._working.get(session)
        return (child, own) if child and own in child.translator.tools else None

    def begin(self, session: str, beginning: Beginning, card: str | None) -> None:
        title = title_from(beginning.name) or "Subagent"
        subagent = ev.Subagent(f"subagent-{session}", title, card, beginning.task)
        translator = type(self._parent)(beginning.cwd or self._parent.cwd)
        child = Child(subagent, translator, beginning, lambda event: self._emit(ev.FromSubagent(subagent, event)))
        self._working[session] = child
        child.emit(ev.Running())

    def hear(self, news: SubagentNews) -> None:
        child = self._working.get(news.id)
        if child is None:
            return
        if news.record:
            translator = child.translator
            translator.gated = self._parent.gated
            is_token = translator.take_delta(news.record)
            _show(child, translator.flush())
            if not is_token:
                _show(child, readable(translator.record, news.record))
            match news.record:
                case {"type": "message_end", "message": {"role": "assistant"} as message}:
                    self._answered(news.id, child, message)
        elif news.ends:
            del self._working[news.id]
            child.emit(ev.Idle(child.outcome))

    def _answered(self, session: str, child: Child, message: Json) -> None:
        answer = lenient(_Answer, message)
        outcomes: dict[str, ev.Outcome] = {
            "aborted": ev.StopReason.CANCELLED,
            "error": Failure("provider", provider_error(message)),
        }
        child.outcome = outcomes.get(answer.stop_reason, ev.StopReason.END_TURN)
        self._costs[session] = self._costs.get(session, 0) + answer.cost
        child.emit(ev.Usage(answer.tokens, child.beginning.window, self._costs[session]))


def _show(child: Child, events: Iterable[ev.Event | Spilled]) -> None:
    for event in events:
        if isinstance(event, Spilled):
            if event.finished:
                child.emit(ev.TerminalOutput(event.id, f"\n[All of the output is in {event.path}]\n"))
        elif not (isinstance(event, ev.Message) and event.role is ev.Role.USER):
            child.emit(event)
