"""What one run of the suite shares: the agent to judge, its scratch folders, and the scripted model."""

import os
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import attrs
import trio

from acptree.conformance.check import Failed
from acptree.conformance.cues import Cues
from acptree.conformance.model import ScriptedModel
from acptree.conformance.profile import Profile
from acptree.protocol.errors import Failure
from acptree.protocol.websocket import Socket, dial
from acptree.supervision.actor import Actor, ChildSpec, supervising
from acptree.supervision.child import Child
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.spawn import Launch

HOLDER = Path(__file__).with_name("holder.py")


@attrs.frozen
class Target:
    """The agent and how to treat it. With both a command and a URL, the command starts the server."""

    command: tuple[str, ...] = ()
    url: str | None = None
    token: str | None = attrs.field(default=None, repr=False)
    profile: Profile | None = None
    env: dict[str, str] = attrs.field(factory=dict, repr=False)
    live: bool = False
    cwd: str | None = None  # where threads are opened, if not in scratch folders
    timeout: float = 30.0
    jobs: int = 4


class Lab:
    def __init__(self, target: Target, root: Actor, scratch: Path, model_url: str, cues: Cues) -> None:
        self.target = target
        self.profile = target.profile or Profile()
        self.root = root
        self.scratch = scratch
        self.cues = cues
        self.slots = trio.Semaphore(target.jobs)
        self.versions: list[int] = []  # those that the agent speaks
        self.server: Child | None = None
        self._model_url = model_url
        self._env = self.fresh_home(self.profile) if target.profile else {**os.environ, **target.env}

    @property
    def home(self) -> Path:
        return Path(self._env["HOME"])

    def folder(self, prefix: str = "project") -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=self.scratch))

    def fresh_home(self, profile: Profile) -> dict[str, str]:
        return {**profile.prepare(self.folder("home"), self._model_url), **self.target.env}

    def start(self, env: dict[str, str] | None = None, *, held: bool = False) -> Child:
        """Starts the agent in the caller's folder, where its command makes sense. See holder.py for `held`."""
        holder = (sys.executable, "-I", "-S", str(HOLDER)) if held else ()
        try:
            return Child(self.root, "agent", Launch((*holder, *self.target.command), os.getcwd(), env or self._env))
        except OSError as error:
            raise Failed(f"The agent could not be started: {error}.") from None

    async def dial(self) -> tuple[Socket, Actor]:
        """A socket, and the actor that holds it open. Waits for a server of our own starting to listen."""
        deadline = trio.current_time() + self.target.timeout
        while True:
            try:
                return await self._dial_once()
            except Failure as failure:
                if self.server and self.server.exit:
                    status = await self.server.wait()
                    raise Failed(f"The server {status}. {self.server.stderr_tail[-600:]}") from None
                if failure.kind == "refused" or not self.server or trio.current_time() > deadline:
                    raise Failed(failure.message) from None
            await trio.sleep(0.05)

    async def _dial_once(self) -> tuple[Socket, Actor]:
        send, receive = trio.open_memory_channel[Socket | Failure](1)

        async def hold(actor: Actor) -> None:
            try:
                async with dial(self.target.url or "", self.target.token, seconds=self.target.timeout) as socket:
                    send.send_nowait(socket)
                    await trio.sleep_forever()
            except Failure as failure:
                send.send_nowait(failure)

        actor = self.root.start(ChildSpec("socket", "agent", hold, TEMPORARY))
        if isinstance(outcome := await receive.receive(), Failure):
            raise outcome
        return outcome, actor


@asynccontextmanager
async def open_lab(target: Target) -> AsyncIterator[Lab]:
    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="acptree-conform-", ignore_cleanup_errors=True)
        )
        cues = Cues(has_tools=bool(target.profile and target.profile.tools))
        url = stack.enter_context(ScriptedModel(cues)).url if target.profile else ""
        root = await stack.enter_async_context(supervising("conform", "conform"))
        lab = Lab(target, root, Path(scratch).resolve(), url, cues)
        if target.url and target.command:
            lab.server = lab.start()
        yield lab
