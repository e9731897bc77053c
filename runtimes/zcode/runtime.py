"""ZCode as a kind of engine: what it offers, what follows its failure, and its stored threads."""

from contextlib import suppress

from acptree.protocol.acp.initialize import AuthState, Features, Login
from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.pages import Pages
from acptree.runtimes.interface.runtime import Runtime
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.zcode.config import ZCodeConfig
from acptree.runtimes.zcode.store import Binding, delete_thread, stored_threads, threads_folder
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Policy, Restart

POLICY = Policy(restart=Restart.ON_REQUEST, stop_seconds=5)

# No fork: ZCode's own puts the workspace's files back as they were.
FEATURES = Features(
    "ZCode",
    embedded_context=True,
    mcp_transports=frozenset({"stdio", "http", "sse"}),
    extra_directories=True,
    set_title=True,
    login=Login("zcode_desktop", "Use the sign-in of ZCode Desktop"),
)


class ZCodeRuntime(Runtime):
    name = "zcode"
    features = FEATURES
    policy = POLICY

    def __init__(self, config: ZCodeConfig) -> None:
        self._config = config
        self._folder = threads_folder(config.machine)
        self._pages = Pages(lambda cwd: off_loop(stored_threads, self._folder, cwd))

    def _engine(self, session: Session, binding: Binding, workspace: Workspace) -> Engine:
        # Only now, so that `initialize` does not wait for it.
        from acptree.runtimes.zcode.engine import ZCodeEngine

        return ZCodeEngine(session, self._config, binding, workspace)

    async def create(self, session: Session, workspace: Workspace) -> Engine:
        binding = await off_loop(Binding.create, self._folder, workspace.cwd)
        return self._engine(session, binding, workspace)

    async def reopen(self, session: Session, thread_id: str, workspace: Workspace | None) -> Engine:
        binding = Binding.open(self._folder, thread_id, workspace)
        return self._engine(session, binding, workspace or Workspace(binding.saved["cwd"]))

    async def threads(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        return await self._pages.page(cwd, cursor)

    async def auth_state(self) -> AuthState:
        from acptree.runtimes.zcode.account.credentials import read_login

        # Without a login, ZCode can still have a provider with a key of the user's own.
        with suppress(Failure):
            if await off_loop(read_login, self._config.machine, abandon=True):
                return AuthState.AUTHENTICATED
        return AuthState.UNKNOWN

    async def delete(self, thread_id: str) -> None:
        await off_loop(delete_thread, self._folder, thread_id)
        self._pages.forget()

    async def rename(self, thread_id: str, title: str) -> bool:
        binding = Binding.open(self._folder, thread_id, None)
        try:
            await binding.rename(title)
        finally:
            binding.release()
        return True
