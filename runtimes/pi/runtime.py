"""pi as a kind of engine: its policy, its features and its stored threads."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

from acptree.protocol.acp.initialize import AuthState, Features, Login
from acptree.protocol.events import ThreadInfo, warning
from acptree.protocol.jsonrpc.errors import invalid_params, unknown_thread
from acptree.runtimes.interface.bridge import TRANSPORTS
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.pages import Pages
from acptree.runtimes.interface.runtime import Runtime
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.workspace import Workspace, require_folder
from acptree.runtimes.pi import session_files
from acptree.runtimes.pi.store import Store
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.sign_in import auth_state
from acptree.state import writes
from acptree.state.notes import Note
from acptree.state.thread_state import ThreadState
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Policy, Restart

if TYPE_CHECKING:
    from acptree.runtimes.pi.conversations import PiConversations

POLICY = Policy(restart=Restart.ON_REQUEST, stop_seconds=5)


class PiRuntime(Runtime):
    name = "pi"
    policy = POLICY

    def __init__(self, config: PiConfig, own_command: tuple[str, ...]) -> None:
        self.features = Features(
            "pi",
            embedded_context=config.embedded_context,
            extra_directories=True,
            mcp_transports=TRANSPORTS if config.mcp else frozenset(),
            fork=True,
            set_title=True,
            system_prompt=True,
            login=Login("pi_terminal_login", "Sign in with pi", own_command),
        )
        self._config = config
        self._store = Store(config)
        self._pages = Pages(lambda cwd: off_loop(self._store.threads, cwd))
        self._first = True

    @cached_property
    def conversations(self) -> "PiConversations":
        from acptree.runtimes.pi.conversations import PiConversations

        return PiConversations(self._config, self._store)

    def _engine(
        self, session: Session, workspace: Workspace, thread: Note | None = None, fork_of: Note | None = None
    ) -> Engine:
        # Only now, so that `initialize` does not wait for them.
        from acptree.runtimes.pi.engine import PiEngine
        from acptree.runtimes.pi.version_check import announce_update

        first = self._first
        self._first = False
        check = partial(announce_update, self._config) if first and self._config.version_check else None
        return PiEngine(
            session, self._config, self._store, workspace, thread=thread, fork_of=fork_of, after_start=check
        )

    async def _require(self, thread_id: str, cwd: str | None) -> Note:
        thread = await off_loop(self._store.find, thread_id, cwd)
        if thread is None:
            raise unknown_thread(thread_id)
        return thread

    async def create(self, session: Session, workspace: Workspace) -> Engine:
        return self._engine(session, workspace)

    async def reopen(self, session: Session, thread_id: str, workspace: Workspace | None) -> Engine:
        thread = await self._require(thread_id, workspace.cwd if workspace else None)
        require_folder(thread_id, thread.cwd, workspace)
        return self._engine(session, workspace or Workspace(thread.cwd), thread)

    async def fork(self, session: Session, thread_id: str, workspace: Workspace) -> Engine:
        return self._engine(session, workspace, fork_of=await self._require(thread_id, workspace.cwd))

    async def fork_at(self, session: Session, thread_id: str, workspace: Workspace, cursor: str) -> Engine:
        from acptree.runtimes.pi.conversation import before_cursor
        from acptree.runtimes.pi.reopening import reopen

        source = await self._require(thread_id, workspace.cwd)
        for text in (await off_loop(reopen, source)).warnings:
            session.send(warning(text))
        kept = await off_loop(before_cursor, source.file, cursor)
        if kept is None:
            raise invalid_params(f"Thread {thread_id} has no cursor {cursor!r:.100}.")
        folder = session_files.folders(self._config, workspace.cwd)[0]
        copy, file = await off_loop(session_files.copy, source.file, kept, workspace.cwd, folder)
        calls = await off_loop(session_files.call_ids, file)
        await off_loop(ThreadState(self.name, thread_id).copy_to, ThreadState(self.name, copy), calls)
        return self._engine(session, workspace, Note(copy, workspace.cwd, file))

    async def threads(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        return await self._pages.page(cwd, cursor)

    async def auth_state(self) -> AuthState:
        return await off_loop(auth_state, self._config)

    async def delete(self, thread_id: str) -> None:
        thread = await off_loop(self._store.find, thread_id, None)
        if thread:
            with self._store.claim(thread_id):
                await off_loop(self._store.delete, thread)

    async def rename(self, thread_id: str, title: str) -> bool:
        thread = await self._require(thread_id, None)
        with self._store.claim(thread_id):
            await writes.now(thread_id, partial(self._store.rename, thread, title))
        return True
