"""What one thread of an ACP agent has cost, through all its processes."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from attrs import Factory, define, evolve

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.acp.process import AgentError
from acptree.runtimes.acp.thread_notes import KeptNote
from acptree.runtimes.interface.session import Session


@define
class ThreadCost:
    """The thread's cost is in its note, since the agent's own figure may begin at zero in each process."""

    _session: Session
    _note: KeptNote
    is_being_asked: bool = False  # What the agent says meanwhile is not for the user.
    _latest: ev.Usage = Factory(lambda self: ev.Usage(self._note.now.used, self._note.now.size), takes_self=True)

    def show(self) -> None:
        """Send the stored cost, if there is one."""
        note = self._note.now
        if note.cost is not None:
            self._session.send(ev.Usage(note.used, note.size, note.cost))

    def counted(self, usage: ev.Usage) -> ev.Usage:
        """Return a usage with the cost of the whole thread, which is stored."""
        note = self._note.now
        self._latest = usage
        if usage.cost is not None and usage.cost != note.reported:
            more = usage.cost - note.reported if usage.cost > note.reported else usage.cost
            self._note.keep(cost=(note.cost or 0) + more, reported=usage.cost, used=usage.used, size=usage.size)
        total = self._note.now.cost
        return evolve(usage, cost=usage.cost if total is None else total)

    def reported(self, spent: float) -> None:
        """Take in the agent's own figure, when it comes in something other than a usage update."""
        self._session.send(self.counted(evolve(self._latest, cost=spent)))

    def add(self, dollars: float) -> None:
        """Add a cost that the agent's own figure leaves out."""
        self._note.keep(cost=(self._note.now.cost or 0) + dollars)
        self.show()

    async def check(self, ask: Callable[[], Awaitable[object]]) -> None:
        """Have the agent report its cost through `ask`, and stop the turn if the budget is spent."""
        self.is_being_asked = True
        try:
            with suppress(AgentError, Disconnected):
                await ask()
        finally:
            self.is_being_asked = False
        self._session.spending.may_spend()
