"""Any ACP agent as an engine. Each thread has a process, and each editor has one for requests about no thread."""

import zlib
from functools import partial

from acptree.protocol.acp.initialize import Features
from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import (
    invalid_params,
    unknown_thread,
)
from acptree.runtimes.acp.config import AgentConfig, Guarding
from acptree.runtimes.acp.engine import AcpEngine
from acptree.runtimes.acp.sessionless import SessionlessAgent
from acptree.runtimes.acp.sign_in import SignIn
from acptree.runtimes.acp.thread_notes import ThreadNotes
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.runtime import Runtime
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.workspace import Workspace
from acptree.state.claims import Claim
from acptree.state.files import state_folder
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Policy, Restart
from acptree.supervision.process.spawn import Launch

POLICY = Policy(restart=Restart.ON_REQUEST, stop_seconds=5)


class AcpRuntime(Runtime):
    name = "acp"

    def __init__(
        self,
        title: str,
        launch: Launch,
        guarding: Guarding,
        policy: Policy = POLICY,
        *,
        delegated: bool = False,
        label: str | None = None,
    ) -> None:
        self.features = Features(title)
        self.policy = policy
        self._label = label or title
        self._agent = f"{zlib.crc32(repr(launch.argv).encode()):08x}"  # Different agents can use the same id.
        self._notes = ThreadNotes(state_folder() / self.name / "threads" / self._agent)
        claim = None if delegated else self._claim
        notes = None if delegated else self._notes
        self._config = AgentConfig(title, launch, SignIn(), claim, notes, guarding)
        self.start_sessionless = partial(SessionlessAgent, self._config, self._label)

    @property
    def label(self) -> str:
        return self._label

    @property
    def id_space(self) -> str:
        return f"{self.name}/agents/{self._agent}"

    def _claim(self, thread_id: str) -> Claim:
        return Claim(self.id_space, state_folder() / self.id_space / "claims", thread_id)

    async def create(self, session: Session, workspace: Workspace) -> Engine:
        return AcpEngine(session, self._config, workspace, None)

    async def reopen(self, session: Session, thread_id: str, workspace: Workspace | None) -> Engine:
        if workspace is None:
            # Only the editor knows the thread's folder and servers.
            raise unknown_thread(thread_id, "If the agent has stored it, load or resume it first.")
        return AcpEngine(session, self._config, workspace, thread_id)

    async def fork(self, session: Session, thread_id: str, workspace: Workspace) -> Engine:
        return AcpEngine(session, self._config, workspace, None, thread_id)

    async def threads(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        """List the threads that were prompted through us.

        An editor gets this list only in v2, and only for an agent that keeps none of its own.
        """
        if cursor is not None:
            raise invalid_params(f"{cursor!r:.100} is no cursor of this agent's.")
        return await off_loop(self._notes.threads, cwd), None

    async def delete(self, thread_id: str) -> None:
        """Delete our note of a thread, or raise if another acptree has it open. The agent is then asked too."""
        with self._claim(thread_id):
            self._notes.delete(thread_id)
