"""The actor for one MCP server: it connects, fails the calls in flight if that ends, and waits for the next call."""

import importlib
import logging
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import trio

from acptree.actors.mcp_bridge.view import Fill, ServerView
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.trace.redact import conceal
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.runtimes.interface.bridge import TRANSPORTS, Offer, Result
from acptree.supervision.actor import Actor, ChildSpec, root_cause
from acptree.supervision.blocking import off_loop
from acptree.supervision.policy import Intensity, Policy, Restart
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch

if TYPE_CHECKING:
    from acptree.actors.mcp_bridge.sdk_client import SdkClient

log = logging.getLogger(__name__)

GIVE_UP = Intensity(failures=5, seconds=60)
POLICY = Policy(restart=Restart.ON_NEXT_MESSAGE, give_up=GIVE_UP)
START_SECONDS = 120  # `npx` and `uvx` may have to download the server first

_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")


class Attempt:
    """One connection, from before it is made until it has ended."""

    def __init__(self) -> None:
        self.began = trio.current_time()
        self.decided = trio.Event()  # it is ready, or has failed
        self.late = False  # the user has been told that it is slow
        self.connection: SdkClient | None = None
        self.child: ChildProcess | None = None
        self.scope = trio.CancelScope()  # cancelled when the server's end closes
        self.failure: str | None = None
        self.calls: set[trio.CancelScope] = set()

    def fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        self.decided.set()
        for call in self.calls:
            call.cancel()


class BridgedServer:
    """One MCP server. Its tools stay listed while it is down, since a call to one of them starts it again."""

    actor: Actor

    def __init__(self, offer: Offer, fill: Fill, changed: Callable[[], None], warn: Callable[[str], None]) -> None:
        self.view = ServerView(offer, fill, changed)
        self._warn = warn
        self.offer = offer
        self.name = self.view.name
        self.attempt = Attempt()

    def start(self, parent: Actor) -> None:
        self.actor = parent.start(ChildSpec("MCP server", self.name, self._run, POLICY, self._failed, (Failure,)))
        self.actor.facts = lambda: {"state": self._state}

    @property
    def _state(self) -> str:
        if self.attempt.failure:
            return "down"
        return "ready" if self.attempt.decided.is_set() else "starting"

    def retry(self) -> None:
        if self.attempt.failure:
            self.attempt = Attempt()
            self.actor.restart()

    async def call(self, tool: str, arguments: Json, on_progress: Callable[[str], None]) -> Result:
        if self.attempt.failure and self.actor.wake():
            self.attempt = Attempt()
        attempt = self.attempt
        await attempt.decided.wait()
        if attempt.failure or not attempt.connection:
            again = f"It failed to start {GIVE_UP.failures} times, and stays down until the user types /restart."
            text = f"{attempt.failure}\nThe call was not sent. {again if self.actor.gave_up else ''}"
            return Result((text.strip(),), failed=True)
        with trio.CancelScope() as scope:
            attempt.calls.add(scope)
            try:
                result = await attempt.connection.call(tool, arguments, on_progress)
                if result:
                    return result
                attempt.scope.cancel()
                await trio.sleep_forever()  # until the actor knows why the connection ended
            finally:
                attempt.calls.discard(scope)
        text = f"{attempt.failure}\nThe call may have had its effect, and was not sent again. The next one reconnects."
        return Result((text,), failed=True)

    async def _run(self, actor: Actor) -> None:
        attempt = self.attempt
        what = await self._connect(attempt)
        what = what if attempt.connection else f"could not be started: it {what}"
        raise Failure("mcp", self.view.hide(f"The MCP server {self.name} {what}"))

    def _failed(self, error: BaseException) -> None:
        self.attempt.fail(str(error))
        self._warn(str(error))

    def stop(self, reason: str) -> None:
        self.actor.cancel(reason)
        self.attempt.fail(f"The MCP server {self.name} was stopped.")
        self.view.overflow.discard()

    async def _connect(self, attempt: Attempt) -> str:
        """Keep one connection for as long as it lasts. Returns the end of a sentence on what the server did."""
        what = "closed the connection."
        try:
            with attempt.scope:
                attempt.child = self._prepare()
                # The SDK takes most of a second to import, in which the server starts and other threads go on.
                await off_loop(importlib.import_module, "acptree.actors.mcp_bridge.sdk_client", abandon=True)
                from acptree.actors.mcp_bridge.sdk_client import SdkClient

                with trio.move_on_after(START_SECONDS) as starting:
                    await SdkClient(self.view, attempt.child, attempt.scope.cancel).run(
                        lambda made: self._connected(attempt, made, starting)
                    )
                what = f"was not ready within {START_SECONDS} s."
        except Exception as error:
            what = str(root_cause(error))
        child = attempt.child
        if child:
            with trio.move_on_after(0.5):
                what = f"{await child.wait()}."
            tail = child.stderr_tail
            if tail:
                what += f"\nIts last output:\n{tail[-1500:]}"
        return what

    def _connected(self, attempt: Attempt, connection: "SdkClient", starting: trio.CancelScope) -> None:
        starting.deadline = float("inf")
        attempt.connection = connection
        self.actor.ready()
        attempt.decided.set()
        self.actor.touch()

    def _prepare(self) -> ChildProcess | None:
        """Check the settings, without ever repeating a value, and start the program if there is one."""
        config = self.view.config
        cwd = self.offer.folders[0]
        if config.type not in TRANSPORTS:
            raise Failure("mcp", f"has the type {config.type!r}, and only stdio, http and sse are supported.")
        if config.type != "stdio":
            if urlsplit(config.url.strip()).scheme not in ("http", "https"):
                raise Failure("mcp", "has a URL that begins with neither http:// nor https://.")
            for number, header in enumerate(config.headers, 1):
                if not _HEADER_NAME.fullmatch(header.name) or re.search(r"[\r\n\0]", header.value.strip()):
                    raise Failure("mcp", f"has a malformed name or value in header {number}.")
            return None
        if any("\0" in word for word in (config.command, *config.args, *(each.value for each in config.env))):
            raise Failure("mcp", "has a NUL character in its command, arguments or variables.")
        env = {**self.offer.env, **{pair.name: pair.value for pair in config.env}}
        machine = Machine(env)
        relative = os.path.dirname(config.command) and not config.command.startswith("~")
        program = chosen_program(os.path.join(cwd, config.command) if relative else config.command, machine)
        if program is None:
            raise Failure("mcp", f"has the command {config.command!r}, and there is no such program.")
        child = ChildProcess(self.actor, self.name, Launch((program, *config.args), cwd, env, self.offer.keep))
        child.conceal = lambda output: conceal(output, self.view.secrets.private)
        return child
