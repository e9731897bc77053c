"""Any ACP agent as an engine. Each thread has a process, and each editor has one for requests about no thread."""

import zlib
from functools import partial
from typing import Any, NamedTuple

from acptree.protocol.acp.initialize import ClientCapabilities, Features
from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import (
    METHOD_NOT_FOUND,
    Failure,
    RpcError,
    as_failure,
    invalid_params,
    unknown_thread,
)
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.acp.config import AgentConfig, Guarding
from acptree.runtimes.acp.engine import AcpEngine
from acptree.runtimes.acp.greeting import relayed_greeting
from acptree.runtimes.acp.process import AgentError, AgentProcess
from acptree.runtimes.acp.sign_in import SignIn
from acptree.runtimes.acp.thread_notes import ThreadNotes
from acptree.runtimes.interface.engine import Engine
from acptree.runtimes.interface.runtime import Runtime
from acptree.runtimes.interface.session import Channel, Client, Session
from acptree.runtimes.interface.workspace import Workspace
from acptree.state.claims import Claim
from acptree.state.files import state_folder
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Intensity, Policy, Restart
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch
from acptree.supervision.watched import Watched

POLICY = Policy(restart=Restart.ON_REQUEST, stop_seconds=5)
# The sessionless process holds no conversation, so nothing is lost or repeated when it starts again.
SESSIONLESS_POLICY = Policy(restart=Restart.ON_NEXT_MESSAGE, give_up=Intensity(failures=5, seconds=60))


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


class _ToEditor(NamedTuple):
    """A `Channel` that passes an agent's messages on to an editor."""

    editor: Channel
    sign_in: SignIn

    async def request(self, method: str, params: Any) -> Any:
        return await self.editor.request(method, params)

    def notify(self, method: str, params: Any) -> None:
        self.sign_in.pass_on(self.editor, method, params)


class SessionlessAgent:
    """The process that greets one editor, signs it in and lists its threads. It implements `Sessionless`."""

    def __init__(self, config: AgentConfig, label: str, parent: Actor, editor: Client) -> None:
        self._config = config
        self._editor = editor
        self._state: AgentProcess | Failure | None = None
        self._changes = Watched()
        self._version = 1
        spec = ChildSpec("agent", label, self._run, SESSIONLESS_POLICY, self._failed, (RpcError, OSError))
        self._actor = parent.start(spec)

    async def _run(self, actor: Actor) -> None:
        title = self._config.title
        child = ChildProcess(actor, actor.name, self._config.launch)
        try:
            agent = AgentProcess(actor, title, child, _ToEditor(self._editor.peer, self._config.sign_in))
            await agent.initialize(self._editor.offers)
            await self._config.sign_in.prepare(agent)
            actor.ready()
            self._become(agent)
            raise await agent.ended()
        finally:
            # Kill it at once: it is stopped after the threads, whose orderly end may have used up all the time.
            child.kill()

    def _failed(self, error: BaseException) -> None:
        self._become(as_failure(error))

    def _become(self, state: AgentProcess | Failure) -> None:
        self._state = state
        self._changes.changed()

    async def _running(self) -> AgentProcess:
        if self._actor.wake():
            self._state = None
        await self._changes.until(lambda: self._state)
        agent = self._state
        if not isinstance(agent, AgentProcess):
            raise agent or AssertionError()
        return agent

    async def greet(self, client: ClientCapabilities) -> tuple[Features, Json]:
        self._version = client.version
        agent = await self._running()
        return relayed_greeting(client, self._config.title, agent.greeting)

    async def request(self, method: str, params: Any) -> Any:
        try:
            agent = await self._running()
            result = await agent.request(method, params)
        except AgentError as error:
            if (self._version, method, error.code) != (2, "logout", METHOD_NOT_FOUND):
                raise
            # In version 2 an agent with any sign-in method promises logout. To answer that it worked would be untrue.
            advice = "Use its own program to do that."
            raise Failure("unsupported", f"{self._config.title} cannot be signed out by an editor. {advice}") from None
        self._config.sign_in.succeeded(method, params)
        return result

    def notify(self, method: str, params: Any) -> None:
        if isinstance(self._state, AgentProcess):
            self._state.notify(method, params)
