"""The session actor: one thread, whatever its engine, and the commands that editors send it."""

from collections.abc import Awaitable, Callable
from functools import partial
from weakref import WeakSet

import attrs
import trio

from acptree.actors.hosting import Hosting, Setting
from acptree.actors.prompts import Prompt
from acptree.actors.spare import IDLE_DELAY
from acptree.actors.states import Input, State
from acptree.actors.view import View
from acptree.protocol import events as ev
from acptree.protocol.calls import Disconnected
from acptree.protocol.errors import Failure, RpcError, as_failure
from acptree.protocol.framing import Json
from acptree.protocol.rpc import Peer, Request
from acptree.runtimes.engine import Engine, Host, Start, Workspace, require_folder
from acptree.supervision.mailbox import Mailbox
from acptree.supervision.supervisor import Actor, root_cause


@attrs.frozen
class Attach:
    """Show the thread in `view`. Without a `request`, the editor named the thread and never opened it."""

    view: View
    request: Request | None = None
    workspace: Workspace | None = None
    replay: bool = False


@attrs.frozen
class Detach:
    """This connection has ended."""

    peer: Peer


@attrs.frozen
class Cancel:
    pass


@attrs.frozen
class Control:
    """A request that `work` answers once the engine has started. Controls run one at a time, in order."""

    view: View
    request: Request
    work: Callable[[Hosting], Awaitable[Json]]


Command = Attach | Detach | Prompt | Cancel | Control


class Session:
    """Stop `node` to close it: what is open is answered, and then the engine and its tree are stopped."""

    def __init__(
        self,
        parent: Actor,
        setting: Setting,
        thread_id: str | None,
        open_engine: Callable[[Host], Awaitable[Engine]],
        on_named: Callable[["Session"], None],
    ) -> None:
        self.thread_id = thread_id
        self.editor: View | None = None  # the last one that asked for the thread
        self.displaced: WeakSet[Peer] = WeakSet()  # the connections that it was taken from
        self.node = parent.start("thread", thread_id or "new", self._run)
        self.node.facts = self._facts
        self._host = Hosting(self.node, setting, self._ready, self._exited)
        self._host.next_start = Start.NEW if thread_id is None else Start.LOAD
        self._mailbox: Mailbox[Command] = Mailbox()
        self._grace_seconds = setting.habits.grace
        self._open_engine, self._on_named = open_engine, on_named
        self._claimed = trio.Event()
        self._opened = False
        self._owed: dict[Request, View] = {}
        self._grace = trio.CancelScope()
        self._failure: Failure | None = None

    @property
    def busy(self) -> bool:
        return self._host.turns.state in (State.WORKING, State.STOPPING) or bool(self._host.turns.queue.waiting)

    def post(self, command: Command) -> None:
        """Raises for an Attach from another project, which must not make the thread its editor's to close."""
        if isinstance(command, Attach):
            if command.workspace and self._claimed.is_set():
                require_folder(self.node.name, self._host.engine.workspace.cwd, command.workspace)
            if self.editor:
                self.displaced.add(self.editor.peer)
            self.displaced.discard(command.view.peer)
            self.editor = command.view
            self._host.has_forms = command.view.client.forms
            self._grace.cancel()
        if isinstance(command, Attach | Control) and command.request:
            self._owed[command.request] = command.view
        if isinstance(command, Cancel):
            # At once: an "allow" that follows on the wire does not pass through the mailbox, and could overtake it.
            self._host.questions.withdraw()
        self._mailbox.post(command)

    async def _run(self, node: Actor) -> None:
        try:
            async with trio.open_nursery() as self._tasks:
                self._tasks.start_soon(self._host.turns.countdown.run)
                self._tasks.start_soon(self._host.turns.pulse.run)
                self._tasks.start_soon(self._claim)
                async for command in self._mailbox:
                    self._handle(command)
        except Exception as error:
            self._give_up(as_failure(root_cause(error)))
            raise
        finally:
            self._answer_everything()
            self._host.tenure.leave()
            await node.stop_children()
            if self._claimed.is_set():
                self._host.tenure.clear()
                self._host.engine.release()

    def _handle(self, command: Command) -> None:
        match command:
            case Prompt():
                try:
                    self._host.turns.prompt(command)
                except Exception as error:
                    command.request.fail(error)
                    if not isinstance(error, Failure | OSError):
                        raise
            case Cancel():
                self._host.turns.cancel()
            case Attach(view, request):
                self._tasks.start_soon(self._serve, view, request, partial(self._attach, command))
            case Control(view, request):
                self._tasks.start_soon(self._serve, view, request, partial(self._apply, command))
            case Detach(peer):
                if self._host.outlet.view and self._host.outlet.view.peer is peer:
                    self._host.outlet.switch(None)
                if self.editor and self.editor.peer is peer:
                    self._grace = trio.CancelScope()
                    self._tasks.start_soon(self._outlive_editor, self._grace)

    # Opening and closing

    async def _claim(self) -> None:
        try:
            engine = self._host.engine = await self._open_engine(self._host)
            self._claimed.set()
            if engine.thread_id:
                self._host.tenure.add(engine.thread_id, None)
        except (RpcError, OSError) as error:
            self._give_up(as_failure(error))
        else:
            self._host.start_engine()

    def _ready(self) -> None:
        if self.thread_id is None:
            self.thread_id = self.node.name = self._host.engine.thread_id or ""
            self._on_named(self)
        self._opened = True
        self._host.turns.ready()
        self._host.prestart(IDLE_DELAY)

    def _exited(self, failure: Failure) -> None:
        self.node.failure = failure.message
        if self._opened:
            self._host.turns.exited(failure)
        else:
            self._give_up(failure)

    def _give_up(self, failure: Failure) -> None:
        self._failure = failure
        self.node.cancel(failure.message)

    async def _outlive_editor(self, grace: trio.CancelScope) -> None:
        with grace:
            await trio.sleep(self._grace_seconds)
            self.node.cancel("its editor did not come back")

    def _answer_everything(self) -> None:
        self._host.stop_engine(self.node.stop_reason or "closed")
        self._host.turns.close(self._failure or ev.StopReason.CANCELLED)
        self._host.outlet.switch(None)
        unsent = self._failure.but(delivered=False) if self._failure else ev.StopReason.CANCELLED
        for command in self._mailbox.drain():
            if isinstance(command, Prompt):
                command.view.finished(command.request, unsent)
        for request, view in self._owed.items():
            view.fail(request, self._failure or Failure("sessionClosed", "The thread was closed."))

    # Requests that take time

    async def _serve(self, view: View, request: Request | None, work: Callable[[], Awaitable[None]]) -> None:
        error: BaseException | None = None
        async with self._host.control:
            try:
                await self._claimed.wait()
                await work()
            except* Disconnected:
                error = await self._why_down()
            except* (RpcError, OSError) as group:
                error = root_cause(group)
        if request:
            del self._owed[request]
            if error:
                view.fail(request, error)
        if error and not self._host.outlet.ever_shown:
            self._give_up(as_failure(error))

    async def _why_down(self) -> Failure:
        turns = self._host.turns
        with trio.move_on_after(3):
            while turns.failure is None:
                await turns.changed.park()
        return turns.down_reason() if turns.failure else Failure("sessionClosed", "The agent was stopped.")

    async def _apply(self, command: Control) -> None:
        await self._host.started()
        command.request.respond(await command.work(self._host))

    async def _attach(self, command: Attach) -> None:
        view, host, outlet = command.view, self._host, self._host.outlet
        if outlet.ever_shown and command.workspace:
            self._reopen(command.workspace)
        with outlet.attaching(view):
            if command.request is None:
                outlet.catch_up(view, replayed=True)
                view.resume(outlet.transcript)
                return
            async with trio.open_nursery() as watching:
                watching.start_soon(self._fail_when_down)
                if command.replay:
                    await outlet.replay(view, host.engine.history())
                await host.started()
                watching.cancel_scope.cancel()
            if host.turns.state is State.DOWN:
                raise host.turns.down_reason()
            if view.thread_id:
                outlet.catch_up(view, replayed=command.replay)
            view.opened(command.request, self.node.name, outlet.transcript, replayed=command.replay)

    async def _fail_when_down(self) -> None:
        """History that comes through the engine would otherwise be awaited for ever."""
        turns = self._host.turns
        while turns.state is not State.DOWN:
            await turns.changed.park()
        raise turns.down_reason()

    def _reopen(self, workspace: Workspace) -> None:
        """An editor loads a thread that is already open here."""
        engine, turns = self._host.engine, self._host.turns
        require_folder(self.node.name, engine.workspace.cwd, workspace)
        workspace = attrs.evolve(workspace, cwd=engine.workspace.cwd)
        changed, engine.workspace = workspace != engine.workspace, workspace
        if turns.state in (State.DOWN, State.ASLEEP) or (changed and turns.state is State.IDLE):
            self._host.next_start = Start.LOAD
            turns.restarts.forgive()
            turns.feed(Input.RESTART)

    def _facts(self) -> dict[str, str]:
        title = self._host.outlet.transcript.title
        return {"state": self._host.turns.state.value, **({"title": title.title} if title else {})}
