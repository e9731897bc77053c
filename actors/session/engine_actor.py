"""A thread's engine as a child of its session: each start of its process is one life of that child."""

from contextlib import suppress

import trio

from acptree.actors.session import inputs as on
from acptree.actors.session.commands import Commands
from acptree.actors.session.features.features import Features
from acptree.actors.session.thread import Thread
from acptree.protocol.jsonrpc.errors import Failure, RpcError, as_failure
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.engine import Start
from acptree.state import writes
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Restart
from acptree.supervision.process.actor import ChildProcess


class EngineActor:
    def __init__(self, thread: Thread, features: Features, commands: Commands) -> None:
        self.ever_ready = False
        self.process: ChildProcess | None = None  # the process of the current life
        self._thread = thread
        self._features = features.all
        self._settings = features.settings
        self._commands = commands
        self._next_start = Start.LOAD if thread.is_reopened else Start.NEW

    def start(self) -> None:
        runtime = self._thread.runtime
        spec = ChildSpec("engine", runtime.label, self._run, runtime.policy, self._failed, (RpcError, OSError))
        self._thread.engine_actor = self._thread.actor.start(spec)

    def wake(self) -> None:
        self._thread.engine_actor.wake()

    def restart(self, why: Start) -> None:
        self._next_start = why
        self._thread.engine_actor.restart()

    def sleep(self) -> None:
        self._next_start = Start.WAKE
        self._thread.engine_actor.pause()

    def kill(self, failure: Failure) -> None:
        if self.process:
            self.process.kill()
        self._thread.engine_actor.fail(failure)

    async def _run(self, actor: Actor) -> None:
        thread = self._thread
        why = self._next_start
        self._next_start = Start.RESTART
        self.process = None
        thread.delegation = None
        if self.ever_ready:
            await thread.engine.before_restart(why)
        for feature in self._features:
            await feature.before_start()
        self._settings.begin_start(quietly=why is Start.WAKE)
        async with trio.open_nursery() as running:
            await running.start(thread.engine.run, why)
            with suppress(Disconnected):
                await self._finish_start(actor)

    async def _finish_start(self, actor: Actor) -> None:
        thread = self._thread
        if thread.forked_from:
            await off_loop(thread.forked_from.copy_to, thread.stored)
            thread.forked_from = None
        if not self.ever_ready:
            await writes.done(thread.stored.id)  # An editor that has the thread's id must be able to load it.
        await self._settings.finish_start()
        self._commands.show_menu()
        actor.ready()
        self.ever_ready = True
        if actor.alive:
            thread.send(on.Ready())

    def _failed(self, error: BaseException) -> None:
        failure = as_failure(error)
        actor = self._thread.engine_actor
        self._thread.actor.failure = failure.message
        if self.ever_ready and actor.policy.restart is not Restart.NEVER:
            failure = failure.but(self._advice(actor))
        self._thread.send(on.Exited(failure, actor.wakes))

    def _advice(self, actor: Actor) -> str:
        title = self._thread.runtime.features.title
        if actor.wakes:
            return f"Your next message starts {title} again."
        by_hand = f"Type /restart to start {title} again on this thread."
        limit = actor.policy.give_up
        if actor.gave_up and limit:
            return f"It failed to start {limit.failures} times in {limit.seconds:g} s. {by_hand}"
        return by_hand
