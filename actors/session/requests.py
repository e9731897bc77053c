"""Serving a session's requests that take time: showing the thread to a subscriber, and changing its settings."""

from contextlib import suppress

import attrs
import trio

from acptree.actors.session import choices
from acptree.actors.session import inputs as on
from acptree.actors.session.features.features import Features
from acptree.actors.session.features.permissions import gate
from acptree.actors.session.messages import Attach, Narrowed, Past, Reach, Request, SetOption, SetTitle
from acptree.actors.session.remarks import as_the_user_wrote
from acptree.actors.session.states import Asleep, Down, Idle, Starting, Working
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError, as_failure, invalid_params
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.workspace import Workspace, require_folder
from acptree.state import writes
from acptree.supervision.actor import root_cause

EXIT_SECONDS = 3  # in which an engine whose output has ended says why
PING_SECONDS = 1
KEPT_FOR_JOBS = (
    "This thread was opened with other folders, MCP servers or instructions, and its agent may still have those.\n"
    "Type /restart to give it this editor's. That ends the jobs that /jobs lists."
)


class Requests:
    def __init__(self, thread: Thread, features: Features) -> None:
        self._thread = thread
        self._features = features

    async def serve(self, request: Request) -> None:
        """Reply to the request, or raise the RpcError that it should fail with."""
        try:
            match request:
                case Attach():
                    await self._attach(request)
                case SetOption():
                    await self._set_option(request)
                case SetTitle():
                    await self._set_title(request)
                case Narrowed():
                    await self._enforce(request)
                case Reach(reply):
                    channel = (await self._running()).channel
                    assert channel is not None
                    reply.done(channel)
            return
        except* Disconnected:
            with trio.move_on_after(EXIT_SECONDS):
                await self._thread.changes.until(self._failure)
            error: RpcError = self._failure() or Failure("sessionClosed", "The agent was stopped.")
        except* (RpcError, OSError) as group:
            cause = root_cause(group)
            error = cause if isinstance(cause, RpcError) else as_failure(cause)
        raise error

    def _failure(self) -> Failure | None:
        return self._thread.state.failure if isinstance(self._thread.state, Down) else None

    async def _started(self) -> None:
        await self._thread.changes.until(lambda: not isinstance(self._thread.state, Starting))

    async def _running(self) -> Engine:
        """The engine, once its process runs. Raises the reason if it is down and its policy leaves it so."""
        self._thread.send(on.Needed())
        await self._started()
        self._raise_if_down()
        return self._thread.engine

    def _raise_if_down(self) -> None:
        failure = self._failure()
        if failure:
            raise failure

    async def _attach(self, request: Attach) -> None:
        subscriber = request.subscriber
        subscribers = self._thread.subscribers
        snapshot = self._thread.snapshot
        if subscribers.ever_shown and request.workspace:
            await self._notice_exit()
            self._reload(request.workspace)
        if self._thread.is_reopened and not subscribers.ever_shown:
            await self._thread.news.load(self._thread.stored)
        with subscribers.joining(subscriber):
            if request.reply:
                async with trio.open_nursery() as watching:
                    watching.start_soon(self._fail_when_down)
                    if request.past is Past.EVERYTHING:
                        history = as_the_user_wrote(self._thread.engine.history())
                        await subscribers.replay(subscriber, self._features.transcripts.woven_into(history))
                    await self._started()
                    watching.cancel_scope.cancel()
                self._raise_if_down()
            if request.past is not Past.NOTHING:
                subscriber.replay(snapshot.open_calls.values() if request.past is Past.OPEN_CALLS else snapshot.turn)
            if request.reply:
                request.reply.done((self._thread.actor.name, snapshot))
                return
            if isinstance(snapshot.activity, ev.Running):
                subscriber.show(snapshot.activity)
            if snapshot.options.options:
                subscriber.show(snapshot.options)

    async def _enforce(self, request: Narrowed) -> None:
        """Have a running engine put its calls to the narrowed gate. One that starts later does so by itself."""
        text = f"This thread was opened with wider settings. From now on this entry's hold: {', '.join(request.flags)}."
        request.subscriber.show(ev.warning(text))
        if request.caveat:
            request.subscriber.show(ev.warning(request.caveat))
        await self._started()
        if self._features.permissions.keeps_mode and isinstance(self._thread.state, Idle | Working):
            try:
                await self._features.settings.choose(gate.OPTION, request.mode.value)
            except RpcError as error:
                self._thread.send(on.Halted(as_failure(error)))

    async def _fail_when_down(self) -> None:
        """Raise once the engine is down. History that comes through it would otherwise be awaited for ever."""
        await self._thread.changes.until(self._failure)
        raise self._failure() or AssertionError()

    async def _notice_exit(self) -> None:
        """A load starts an engine that is down, so one that has just died must not pass for alive."""
        with trio.move_on_after(PING_SECONDS) as waiting, suppress(RpcError):
            try:
                if isinstance(self._thread.state, Idle):
                    await self._thread.engine.ping()
            except Disconnected:
                waiting.relative_deadline = EXIT_SECONDS
                await self._thread.changes.until(lambda: not isinstance(self._thread.state, Idle))

    def _reload(self, workspace: Workspace) -> None:
        """An editor loads a thread that is already open here."""
        engine = self._thread.engine
        require_folder(self._thread.actor.name, engine.workspace.cwd, workspace)
        before = engine.workspace
        engine.workspace = attrs.evolve(workspace, cwd=before.cwd)
        changed = engine.workspace != before
        if changed and isinstance(self._thread.state, Idle) and self._features.jobs.are_running:
            self._thread.news.keep(ev.warning(KEPT_FOR_JOBS), lasting=False)
            return
        self._thread.send(on.Reloaded(changed=changed))

    async def _set_option(self, request: SetOption) -> None:
        await self._started()
        option = self._option_for(request)
        if len(choices.matching(option, request.value)) != 1 and isinstance(self._thread.state, Idle | Working):
            await self._thread.engine.refresh_options()
            option = self._option_for(request)
            if option.category == "model" and await self._thread.engine.set_unlisted_model(request.value):
                request.reply.done(self._thread.snapshot.options)
                return
        value = choices.resolve(option, request.value).value
        # JetBrains sets every option again before each prompt, which must not keep /restart from a thread that is down.
        if value != option.value:
            await self._running()
            await self._features.settings.choose(option.id, value)
            await writes.done_or_late(self._thread.stored.id)
        request.reply.done(self._thread.snapshot.options)

    def _option_for(self, request: SetOption) -> ev.Option:
        snapshot = self._thread.snapshot
        options = [each for kind in request.categories for each in snapshot.options.options if each.category == kind]
        offering = [option for option in options if any(choice.value == request.value for choice in option.choices)]
        option = snapshot.option(request.option_id) or next(iter(offering + options), None)
        if option:
            return option
        raise invalid_params(f"This thread has no option {(*request.categories, request.option_id)[0]!r:.200}.")

    async def _set_title(self, request: SetTitle) -> None:
        await self._started()
        if isinstance(self._thread.state, Down | Asleep) and await self._thread.engine.store_title(request.title):
            self._thread.subscribers.emit(ev.Title(request.title))
        else:
            await (await self._running()).set_title(request.title)
        await writes.done_or_late(self._thread.stored.id)
        request.reply.done(request.title)
