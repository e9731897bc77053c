"""Another ACP agent as a supervised child, driven by our client."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

import trio

from acptree.protocol.acp.client import AcpClient, Service
from acptree.protocol.jsonrpc.errors import AUTH_REQUIRED, Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.trace.recorder import traced
from acptree.protocol.transport.lines import Lines
from acptree.runtimes.interface import exit_failure, within
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch, Spawned

OPEN_SECONDS = 120
CANCEL_SECONDS = 3


class Agent:
    """It runs until `actor` is stopped. Its calls raise RpcError, with the reason for its exit if it has died."""

    def __init__(
        self,
        parent: Actor,
        name: str,
        program: Launch | Spawned,
        on_update: Callable[[str, Json], None],
        services: Mapping[str, Service],
    ) -> None:
        self.name = name
        self.child = ChildProcess(parent, name, program, kind="agent")
        self.client = AcpClient(traced(Lines(self.child.stdout, self.child.stdin), "agent"), on_update, services)
        self.actor = self.child.actor
        self._reading = parent.start(ChildSpec("client", name, lambda _: self.client.peer.run(), TEMPORARY))
        self.working = False  # a prompt has had no response, not even after its cancel
        self._initialized = False

    async def stop(self, reason: str) -> None:
        await self._reading.stop(reason)
        await self.child.stop(reason)

    async def open(self, cwd: str, session_id: str | None = None) -> str:
        """A new session, or the stored one with this id."""

        async def opening() -> str:
            if not self._initialized:
                await self.client.initialize()
                self._initialized = True
            if session_id is None:
                return await self.client.new_session(cwd)
            await self.client.continue_session(session_id, cwd)
            return session_id

        async with self._explained():
            opened: str = await within(OPEN_SECONDS, f"Opening a session in {self.name}", opening)
            return opened

    async def discard(self, session_id: str) -> None:
        """Delete a session that was opened only to look at it."""
        async with self._explained():
            delete = partial(self.client.peer.request, "session/delete", {"sessionId": session_id})
            await within(OPEN_SECONDS, f"Deleting a session in {self.name}", delete)

    async def set_mode(self, session_id: str, mode: str) -> None:
        async with self._explained():
            choose = partial(self.client.peer.request, "session/set_mode", {"sessionId": session_id, "modeId": mode})
            await within(OPEN_SECONDS, f"Setting the mode of {self.name}", choose)

    async def turn(self, session_id: str, text: str, on_cancel: Callable[[], None] = lambda: None) -> str:
        """The stop reason. If this is cancelled, so is the turn, which then gets a moment to end.

        `on_cancel` is called once the agent has been told, to answer what it is still asking.
        """
        result: list[str | Exception] = []

        async def prompt() -> None:
            with waiting:
                try:
                    result.append(await self.client.prompt(session_id, text))
                except (RpcError, Disconnected) as error:
                    result.append(error)
            self.working = not result
            done.set()

        waiting, done = trio.CancelScope(shield=True), trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(prompt)
            try:
                await done.wait()
            except trio.Cancelled:
                nursery.start_soon(self._cancel, session_id, on_cancel)
                waiting.relative_deadline = CANCEL_SECONDS
                raise
        async with self._explained():
            if isinstance(result[0], Exception):
                raise result[0]
            return result[0]

    async def _cancel(self, session_id: str, then: Callable[[], None]) -> None:
        # In a task, so that it cannot overtake a prompt that was started in the same instant.
        await trio.lowlevel.cancel_shielded_checkpoint()
        self.client.cancel(session_id)
        then()

    @asynccontextmanager
    async def _explained(self) -> AsyncIterator[None]:
        try:
            yield
        except Disconnected:
            raise await exit_failure("agent", self.name, self.child, started=self._initialized) from None
        except RpcError as error:
            if error.code == AUTH_REQUIRED:
                raise Failure("authRequired", f"{self.name} needs a login: {error.message}", code=error.code) from None
            raise
