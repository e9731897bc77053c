"""What a check works with: the agent, spoken to in one ACP version."""

import functools
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import trio

from acptree.conformance.check import Failed, Skipped, blame, expect, need
from acptree.conformance.cues import Cue
from acptree.conformance.desk import Desk
from acptree.conformance.editors import ZED, Editor
from acptree.conformance.lab import Lab
from acptree.conformance.link import Link, Patience, succeeded
from acptree.conformance.model import Call, Reply
from acptree.conformance.profile import Purpose
from acptree.conformance.threads import Thread
from acptree.conformance.wire import dig
from acptree.protocol import errors
from acptree.protocol.transport import Lines, Transport
from acptree.supervision.actor import ChildSpec
from acptree.supervision.policy import TEMPORARY

T = TypeVar("T")


class Bench:
    def __init__(self, lab: Lab, version: int) -> None:
        self.lab = lab
        self.version = version
        self.limits = lab.profile.limits
        self.scripted = lab.target.profile is not None  # which also means that the agent's home is a scratch one
        self.can_prompt = self.scripted or lab.target.live
        self.links: list[Link] = []
        self.scenes: dict[object, tuple[trio.Event, list[Any]]] = {}
        self.pooled: list[Link] = []  # those that several checks have used at once
        self._idle: list[Thread] = []
        self._isolated = False
        self._patience = Patience(lab.target.timeout)
        # By who uses them: None for everybody or, once isolated, a check's task.
        self._shared: dict[object, Link] = {}
        self._exits: defaultdict[object, AsyncExitStack] = defaultdict(AsyncExitStack)
        self._sharing = trio.Lock()

    @property
    def first(self) -> Link:
        """The connection that told us what the agent can do."""
        return self.links[0]

    async def shared(self) -> Link:
        """The connection for every check that does it no harm. It is replaced if the agent has died."""
        user = trio.lowlevel.current_task() if self._isolated else None
        async with trio.Lock() if user else self._sharing:
            if user not in self._shared or self._shared[user].ended:
                self._shared[user] = await self._exits[user].enter_async_context(self.connect())
                self.pooled += [] if user else [self._shared[user]]
            return self._shared[user]

    async def release(self, user: object = None) -> None:
        self._shared.pop(user, None)
        await self._exits.pop(user, AsyncExitStack()).aclose()

    def isolate(self) -> None:
        """From here on each check gets a connection to itself, and scenes are played anew."""
        self._isolated = True
        self._patience = Patience(self.lab.target.timeout)
        self.scenes.clear()

    @asynccontextmanager
    async def connect(
        self, editor: Editor = ZED, *, greet: bool = True, held: bool = False, env: dict[str, str] | None = None
    ) -> AsyncIterator[Link]:
        """A connection of the caller's own: on stdio, a new process. Unless told not to `greet`, it is initialized."""
        lab, child = self.lab, None
        transport: Transport
        need(not any(link.wire.flooded for link in self.links), "the agent floods its output")
        if held or env:
            self.need_stdio()
        with blame("initialize.answers"):
            if lab.target.url:
                transport, carrier = await lab.dial()
            else:
                child = lab.start(env, held=held)
                transport, carrier = Lines(child.stdout, child.stdin), child.actor
        desk = Desk(lab.scratch, "allow" if self.scripted else "reject")
        link = Link(transport, editor, self.version, desk, self._patience)
        link.child, link.abused = child, not greet
        self.links.append(link)
        reader = lab.root.start(ChildSpec("connection", editor.name, lambda actor: link.run(), TEMPORARY))
        try:
            if greet:
                with blame("initialize.answers"):
                    link.hello = await link.call("initialize", editor.hello(self.version))
            yield link
        finally:
            link.leaving = True
            if child and (held or link.ended or not link.wire.heard()):
                child.kill()
            await carrier.stop("the check is over")
            await reader.stop("the check is over")

    @asynccontextmanager
    async def thread(self, link: Link | None = None, *, keep: bool = False, **params: Any) -> AsyncIterator[Thread]:
        """A new session in a new folder. It is closed afterwards and, unless the caller will `keep` it, forgotten."""
        link = link or await self.shared()
        if self.version == 2:
            link.require("session")
        cwd = Path(self.lab.target.cwd or self.lab.folder())
        # With more params than every agent must take, a refusal is the caller's own finding.
        with nullcontext() if params else blame("sessions.new"):
            answer = await link.ask("session/new", {"cwd": str(cwd), "mcpServers": [], **params})
            need(answer.code != errors.AUTH_REQUIRED, "the agent asks for a login")
            id = dig(succeeded(answer).result, "sessionId")
            expect(id and isinstance(id, str), "Expected a sessionId in the result.", answer.request, answer)
        thread = Thread(link, id, cwd, answer)
        try:
            yield thread
        finally:
            await self.close(thread)
            if not keep:
                await self.forget(thread)

    @asynccontextmanager
    async def any_thread(self) -> AsyncIterator[Thread]:
        """An idle session, perhaps with a past, for a check that leaves it idle: opening one is the dearest step."""
        if self._isolated:
            async with self.thread() as thread:
                yield thread
            return
        self._idle = [thread for thread in self._idle if not thread.link.ended]
        thread = self._idle.pop() if self._idle else await self._exits[None].enter_async_context(self.thread())
        yield thread
        self._idle.append(thread)

    async def close(self, thread: Thread) -> None:
        await self._tidy(thread, "close")

    async def forget(self, thread: Thread) -> None:
        """Deletes one of our own threads from a real home. A scratch home goes as a whole."""
        if not self.scripted:
            await self._tidy(thread, "delete")

    async def _tidy(self, thread: Thread, action: str) -> None:
        if thread.link.offers("session", action) and not thread.link.ended:
            with suppress(Failed, Skipped):
                await thread.ask(f"session/{action}")

    def cue(self, *replies: Reply, live: str | None = None) -> Cue:
        """A prompt that the model answers with `replies`. `live` asks a real model for much the same."""
        if live is None:
            self.need_model()
        need(self.can_prompt, "needs a prompt: pass --profile or --live")
        return self.lab.cues.add(live or "Do as you think best.", replies, live=not self.scripted)

    def chat(self, answer: str = "Done.") -> Cue:
        return self.cue(answer, live=f"Use no tools, and reply with only this: {answer!a}")

    def tool(self, purpose: Purpose, **values: str) -> Call:
        self.need_model()
        return need(self.lab.profile.tools.get(purpose), f"the profile names no {purpose} tool").call(**values)

    def need_model(self) -> None:
        need(self.scripted, "needs the scripted model and a scratch home: pass --profile")

    def need_stdio(self) -> None:
        need(not self.lab.target.url, "needs an agent on stdio")

    async def eventually(self, holds: Callable[[], object], seconds: float | None = None) -> bool:
        """Waits for something that does not show on the wire."""
        deadline = time.monotonic() + (seconds or self._patience.limit("the model"))
        while not holds():
            if time.monotonic() > deadline:
                self._patience.hangs["the model"] += not seconds
                return False
            await trio.sleep(0.02)
        return True

    async def aside(self, event: trio.Event) -> None:
        """Waits for other checks, and lets one more of them run meanwhile."""
        if not event.is_set():
            self.lab.slots.release()
            try:
                await event.wait()
            finally:
                with trio.CancelScope(shield=True):
                    await self.lab.slots.acquire()


def scene(play: Callable[[Bench], Awaitable[T]]) -> Callable[[Bench], Awaitable[T]]:
    """Something that is done once per version, and whose evidence several checks judge."""

    @functools.wraps(play)
    async def once(bench: Bench) -> T:
        if play in bench.scenes:
            await bench.aside(bench.scenes[play][0])
        else:
            done, outcome = bench.scenes[play] = trio.Event(), []
            try:
                outcome.append(await play(bench))
            except Exception as error:
                outcome.append(error)
            done.set()
        [evidence] = bench.scenes[play][1]
        if isinstance(evidence, Exception):
            raise evidence
        return evidence  # type: ignore[no-any-return]

    return once
