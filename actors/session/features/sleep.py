"""Letting an idle thread give up its engine's process, for as long as that loses nothing."""

from acptree.actors.session.engine_host import EngineHost
from acptree.actors.session.machine import Idle, Machine
from acptree.actors.session.turns import Turns
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.supervision.timer import Timer


class Sleep:
    def __init__(self, seconds: float, machine: Machine, turns: Turns, host: EngineHost) -> None:
        self.timer = Timer(self._due)
        self._seconds, self._machine, self._turns, self._host = seconds, machine, turns, host

    def count_afresh(self) -> None:
        """Call this whenever the thread has changed."""
        if isinstance(self._machine.state, Idle) and self._host.engine.may_sleep:
            self.timer.start(self._seconds)
        else:
            self.timer.start()

    def _due(self) -> None:
        self.count_afresh()  # What keeps it awake now may have ended by then.
        self._host.actor.beside(self._try, RpcError, OSError, Disconnected)

    async def _try(self) -> None:
        idle, host = self._machine.state, self._host
        if not isinstance(idle, Idle) or self._turns.in_use or not await host.oversight.jobs.is_alone(host.actor):
            return
        with self._turns.unnoticed():
            loses_nothing = self._machine.state is idle and await host.engine.loses_nothing_asleep()
        # Each turn ends in an Idle of its own, so this one means that nothing has happened meanwhile.
        if loses_nothing and self._machine.state is idle and not self._turns.in_use:
            self._turns.timed_out()
