"""The whole cards of the calls that an engine's own subagents have open."""

from collections.abc import Iterator

import attrs

from acptree.protocol import events as ev


class SubagentCards:
    def __init__(self) -> None:
        self._open: dict[str, dict[str, ev.ToolCall]] = {}  # by subagent and call

    def changed_by(self, report: ev.FromSubagent) -> Iterator[ev.ToolCall]:
        """Yield each card that a report changes, as it now stands. The calls of a subagent end with it."""
        match report.event:
            case ev.ToolCall() as update:
                cards = self._open.setdefault(report.subagent.id, {})
                card = cards.pop(update.id, update).changed_by(update)
                if not (card.status and card.status.final):
                    cards[card.id] = card
                yield card
            case ev.Idle():
                for card in self._open.pop(report.subagent.id, {}).values():
                    yield attrs.evolve(card, status=ev.ToolStatus.CANCELLED)

    def forget(self) -> None:
        self._open = {}
