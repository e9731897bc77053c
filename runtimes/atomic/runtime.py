"""Atomic as a kind of engine: its policy, its features and its stored threads."""

from acptree.protocol.acp.initialize import AuthState, Features, Login
from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import unknown_thread
from acptree.runtimes.atomic.launch import AtomicConfig
from acptree.runtimes.atomic.store import AtomicStore
from acptree.runtimes.interface.bridge import TRANSPORTS
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.runtime import Runtime
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.workspace import Workspace, require_folder
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.pi_rpc.sign_in import auth_state
from acptree.state.notes import Note, Notes
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Intensity, Policy, Restart

POLICY = Policy(restart=Restart.ON_NEXT_MESSAGE, give_up=Intensity(failures=5, seconds=60), stop_seconds=5)


class AtomicRuntime(Runtime):
    name = "atomic"
    policy = POLICY

    def __init__(self, config: PiConfig, atomic_config: AtomicConfig, own_command: tuple[str, ...]) -> None:
        self.features = Features(
            "Atomic",
            embedded_context=config.embedded_context,
            extra_directories=True,
            mcp_transports=TRANSPORTS if config.mcp else frozenset(),
            set_title=True,
            system_prompt=True,
            login=Login("atomic_terminal_login", "Sign in with Atomic", own_command),
        )
        self._config = config
        self._atomic_config = atomic_config
        self._notes = Notes(self.name, root=atomic_config.notes_folder)
        self._store = AtomicStore(self, config, self._notes)

    def _engine(
        self, session: Session, workspace: Workspace, note: Note | None = None, *, loaded: bool = False
    ) -> Engine:
        # Only now, so that `initialize` does not wait for it.
        from acptree.runtimes.atomic.engine import AtomicEngine

        engine = AtomicEngine(session, self._config, self._atomic_config, self._notes, workspace, note, loaded=loaded)
        self._store.add(engine)
        return engine

    async def create(self, session: Session, workspace: Workspace) -> Engine:
        return self._engine(session, workspace)

    async def reopen(self, session: Session, thread_id: str, workspace: Workspace | None) -> Engine:
        note = await self._store.find(thread_id, workspace.cwd if workspace else None)
        if note is None:
            raise unknown_thread(thread_id)
        require_folder(thread_id, note.cwd, workspace)
        return self._engine(session, workspace or Workspace(note.cwd), note, loaded=workspace is not None)

    async def threads(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        return await self._store.pages.page(cwd, cursor)

    async def auth_state(self) -> AuthState:
        return await off_loop(auth_state, self._config)

    async def delete(self, thread_id: str) -> None:
        await self._store.delete(thread_id)
