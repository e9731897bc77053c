"""Letting an idle thread give up its engine's process, for as long as that loses nothing."""

from acptree.actors.session import inputs as on
from acptree.actors.session.features.feature import Feature
from acptree.actors.session.states import Drowsy, Idle, State
from acptree.actors.session.thread import Thread
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.jobs import SANDBOX, programs, survey
from acptree.supervision.timer import Timer


class Sleep(Feature):
    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self._timer = Timer(thread.actor.beside, self._due)
        self._is_asking = False

    def changed(self, before: State) -> None:
        self._count_afresh()

    def _count_afresh(self) -> None:
        if isinstance(self.thread.state, Idle) and self.thread.engine.may_sleep:
            self._timer.start(self.thread.config.sleep_after)
        else:
            self._timer.start()

    def _due(self) -> None:
        self._count_afresh()  # What keeps the thread awake now may have ended by then.
        if not (self._is_asking or self.thread.in_use):
            self.thread.engine_actor.beside(self._try, RpcError, OSError, Disconnected)

    async def _try(self) -> None:
        thread = self.thread
        loses_nothing = False
        self._is_asking = True
        thread.send(on.Tired())
        try:
            is_alone = await self._engine_is_alone()
            loses_nothing = is_alone and isinstance(thread.state, Drowsy) and await thread.engine.loses_nothing_asleep()
        finally:
            self._is_asking = False
            thread.send(on.Checked(may_sleep=loses_nothing and not thread.in_use))

    async def _engine_is_alone(self) -> bool:
        """Return whether the engine has nothing but its own process: no job, no helper and no delegate."""
        engine = self.thread.engine_actor
        children = [child for child in engine.children if child.kind != SANDBOX]
        return len(children) == 1 and not await off_loop(survey, programs(engine), abandon=True)
