"""One thread of an ACP agent, in a process of its own."""

import math
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from attrs import evolve, frozen

from acptree.protocol import events as ev
from acptree.protocol import forms
from acptree.protocol.acp import parse, render
from acptree.protocol.event_log import EventLog
from acptree.protocol.jsonrpc.errors import (
    AUTH_REQUIRED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    NOT_FOUND,
    Failure,
    RpcError,
    unknown_thread,
)
from acptree.protocol.jsonrpc.framing import Json, besides
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.runtimes.acp.options import Pickers
from acptree.runtimes.acp.process import AgentError, AgentProcess
from acptree.runtimes.acp.sign_in import SignIn
from acptree.runtimes.acp.thread_notes import Note, ThreadNotes
from acptree.runtimes.interface.engine import Engine, Start
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.turn import Turn
from acptree.runtimes.interface.workspace import Workspace
from acptree.state.claims import Claim
from acptree.supervision.process.spawn import Launch

# Version 1 never confirms a prompt. One counts as taken at the first sign of work, or if it is not refused this soon.
ACCEPT_SECONDS = 0.25
REFUSALS = (AUTH_REQUIRED, INVALID_PARAMS, METHOD_NOT_FOUND, NOT_FOUND)
CLOSE_SECONDS = 1
FILE_SECONDS = 30  # for which a durable thread waits for its editor to read or write a file
HISTORY_BATCH = 200


@frozen
class AgentConfig:
    title: str
    launch: Launch
    sign_in: SignIn
    # `claim` takes the right to write a thread. A delegate's threads have no claim and no history, so both are None.
    claim: Callable[[str], Claim] | None
    notes: ThreadNotes | None


class AcpEngine(Engine):
    """The engine for one thread of an ACP agent. It is also the agent's client, through `request` and `notify`."""

    _agent: AgentProcess

    def __init__(
        self, session: Session, config: AgentConfig, workspace: Workspace, stored: str | None, source: str | None = None
    ) -> None:
        """Make the engine for a thread. `stored` is the thread to continue, and `source` the one to fork."""
        self.thread_id = stored
        self.workspace = workspace
        self._session = session
        self._config = config
        self._source = source
        self._claim = config.claim(stored) if config.claim and stored else None
        earlier = stored or source
        self._note = config.notes.read(earlier) if config.notes and earlier else Note()
        self._parser = parse.Parser(frozenset(self._note.prompts))
        self._pickers = Pickers()
        # The agent replays only when it opens a thread, and an editor can load one that is open.
        self._history = EventLog()
        self._ever_open = trio.Event()
        self._replaying = False
        self._turn: Turn | None = None
        self._unconfirmed = False
        self._told_to_stop = False

    # The process

    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        session = self._session
        config = self._config
        child = session.spawn(config.launch._replace(cwd=self.workspace.cwd))
        agent = AgentProcess(session.actor, config.title, child, self)
        self._agent = agent
        self.channel = agent
        agent.peer.pace = session.pace
        await agent.initialize(session.controller.offers if session.controller else {})
        await config.sign_in.prepare(agent)
        try:
            await self._open()
        except AgentError as error:
            stored = self.thread_id
            vague = error.code in (INTERNAL_ERROR, INVALID_PARAMS)
            if stored and vague and await agent.listed(stored) == {}:
                # Version 2 demands the error code for an unknown session, which version 1 only advises.
                raise unknown_thread(stored, f"{config.title} says: {' '.join(error.message.split())}") from None
            if error.code != AUTH_REQUIRED or not await config.sign_in.repeat(agent):
                raise
            await self._open()
        if start is Start.LOAD and config.notes:
            await self._show_title()
        self._ever_open.set()
        task_status.started()
        try:
            raise await agent.ended()
        except trio.Cancelled:
            with trio.move_on_after(CLOSE_SECONDS, shield=True), suppress(RpcError, Disconnected):
                if agent.can("close"):
                    await agent.call("session/close", {"sessionId": self.thread_id})
            raise

    async def _open(self) -> None:
        agent = self._agent
        original = self.workspace.original
        params = {**besides(original.params, "replayFrom", "sessionId"), "cwd": self.workspace.cwd}
        params["mcpServers"] = [_v1_server(server) for server in params.get("mcpServers") or ()]
        if self.thread_id:
            method = agent.way_to_continue(replay=bool(self._config.claim) and not self._ever_open.is_set())
        else:
            method = "session/fork" if self._source else "session/new"
        about = self.thread_id or self._source
        if about:
            params["sessionId"] = about
        self._replaying = about is not None
        if about and method != "session/load" and not self._ever_open.is_set():
            self._parser.missed_history()
        result = await agent.control(method, params, self._opened)
        original.extra.update(besides(result, "sessionId", "configOptions", "modes"))
        if self.thread_id is None:
            self.thread_id = agent.new_id(result)
            self._claim = self._config.claim(self.thread_id) if self._config.claim else None
            self._session.writes(self.thread_id)

    async def _show_title(self) -> None:
        """Send the thread's title. Version 2 gives it with each resume, but a version 1 agent only in its list."""
        row = None if self._note.title else await self._agent.listed(self.thread_id or "", self.workspace.cwd)
        title = self._note.title or (row or {}).get("title")
        if isinstance(title, str):
            self._session.send(ev.Title(title))

    def _opened(self, result: Any) -> None:
        # This runs in the reader's task, since the very next message may be live, and may change an option.
        self._replaying = False
        self._pickers.opened(result if isinstance(result, dict) else {})
        self._session.send(self._pickers.event())

    async def history(self) -> AsyncGenerator[Iterable[ev.Event]]:
        await self._ever_open.wait()
        events = list(self._history)
        for start in range(0, len(events), HISTORY_BATCH):
            yield events[start : start + HISTORY_BATCH]

    def release(self) -> None:
        if self._claim:
            self._claim.release()

    # What the session asks

    async def prompt(self, turn: Turn) -> ev.StopReason:
        blocks = [render.block(block) for block in turn.content]
        params = {
            "prompt": blocks,
            **besides(turn.original.params, "idempotencyKey"),
            "sessionId": self.thread_id,
        }
        turn.deliver()
        self._turn = turn
        self._unconfirmed = True
        self._told_to_stop = False
        self._session.actor.beside(partial(self._confirm_unless_refused, turn))
        try:
            result = await self._agent.call("session/prompt", params)
            self._confirm()
        except AgentError as error:
            if self._unconfirmed and error.code in REFUSALS:
                turn.refuse()
            raise
        finally:
            self._turn = None
            self._unconfirmed = False
        given = result if isinstance(result, dict) else {}
        turn.original.extra.update(besides(given, "stopReason"))
        try:
            return ev.StopReason(given.get("stopReason"))
        except ValueError:
            raise Failure(
                "stopped", f"{self._config.title} ended its turn with {given.get('stopReason')!r:.100}."
            ) from None

    async def _confirm_unless_refused(self, turn: Turn) -> None:
        await trio.sleep(ACCEPT_SECONDS)
        if self._turn is turn:
            self._confirm()

    def _confirm(self) -> None:
        turn = self._turn
        if self._unconfirmed and turn:
            self._unconfirmed = False
            message_id = self._parser.prompt_id(turn.content[0])
            self._remember(ev.Message(ev.Role.USER, message_id, turn.content))
            self._keep(prompts=(*self._note.prompts, parse.digest(turn.content[0])))
            turn.accept(message_id)

    def _keep(self, **changes: Any) -> None:
        self._note = evolve(self._note, id=self.thread_id or "", cwd=self.workspace.cwd, **changes)
        if self._config.notes and self._note.id and self._note.prompts:
            self._config.notes.keep(self._note)

    async def abort(self) -> None:
        if not self._told_to_stop:
            self._told_to_stop = True
            self._agent.notify("session/cancel", {"sessionId": self.thread_id})

    async def set_option(self, option_id: str, value: str) -> None:
        method, params = self._pickers.request(option_id, value)
        result = await self._agent.control(method, {"sessionId": self.thread_id, **params})
        if "configId" not in params:
            self._pickers.chosen(option_id, value)
        self._pickers.listed(result)
        self._session.send(self._pickers.event())

    async def set_title(self, title: str) -> None:
        await self._agent.control("session/set_title", {"sessionId": self.thread_id, "title": title})
        self._keep(title=title)
        self._session.send(ev.Title(title))

    # What the agent sends

    def notify(self, method: str, params: Any) -> None:
        match method, params:
            case "session/update", {"sessionId": about, "update": dict(update)} if self.thread_id in (about, None):
                self._updated(update)
            case _:
                controller = self._session.controller
                if controller:
                    self._config.sign_in.pass_on(controller.peer, method, params)

    def _updated(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "config_option_update"}:
                self._pickers.listed(update)
                self._session.send(self._pickers.event())
            case {"sessionUpdate": "current_mode_update", "currentModeId": str(mode)}:
                self._pickers.chosen("mode", mode)
                self._session.send(self._pickers.event())
            case _ if not self._replaying:
                self._show(update)
            case _:
                # A later process replays what the history has already.
                first = not self._ever_open.is_set()
                parser = self._parser if first else parse.Parser()
                self._replayed(parser.parse(update), keep=first)

    def _show(self, update: Json) -> None:
        if self._unconfirmed and str(update.get("sessionUpdate")).startswith(("agent_", "tool_call", "plan")):
            self._confirm()
        event = self._parser.parse(update)
        match event:
            case ev.Relayed(_, (ev.Commands() as menu,)):
                self._session.send(menu)
            case ev.Relayed(_, (ev.Title(title),)):
                self._keep(title=title)
                self._session.send(event)
            case ev.Relayed(_, (ev.Usage() | ev.Plan() | ev.Notice(),)):
                self._session.send(event)
            case _:
                self._remember(event)
                self._session.send(event)

    def _replayed(self, event: ev.Relayed, *, keep: bool) -> None:
        if event.meaning and isinstance(event.meaning[0], ev.Commands | ev.Title | ev.Usage | ev.Plan):
            self._session.send(event.meaning[0])
        elif keep:
            self._remember(event)

    def _remember(self, event: ev.Event) -> None:
        if self._config.claim:
            self._history.append(event)

    async def request(self, method: str, params: Any) -> Any:
        if method == "session/request_permission":
            self._confirm()
            chosen = await self._session.permit(parse.permission(params))
            await self._cancel_first()
            return render.permission_outcome(chosen)
        form = forms.relayed_form(params) if method == "elicitation/create" else None
        if form:
            self._confirm()
            answers = await self._session.fill(form)
            await self._cancel_first()
            return forms.form_outcome(answers)
        controller = self._session.controller
        is_of_a_file = method.startswith("fs/")
        if controller:
            seconds = FILE_SECONDS if is_of_a_file and self._session.is_durable else math.inf
            with suppress(Disconnected), trio.move_on_after(seconds) as waiting:
                return await controller.peer.request(method, params)
            # The editor may yet save the text, and that would undo whatever had been written to the disk meanwhile.
            if waiting.cancelled_caught and method != "fs/read_text_file":
                raise Failure("editor", f"The editor did not confirm the write in {FILE_SECONDS} s.")
        if not is_of_a_file:
            raise Disconnected
        from acptree.runtimes.acp.local_services import LocalServices

        # The editor has gone or stalled, and its buffers with it.
        disk = LocalServices(self._session.actor, self._config.launch._replace(cwd=self.workspace.cwd))
        return await disk.services().request(method, params)

    async def _cancel_first(self) -> None:
        """If the turn is cancelled, tell the agent so before its question is answered.

        An agent that got the dismissal of its question before the cancel would go on to its next step.
        """
        await trio.lowlevel.checkpoint()  # A cancel withdraws questions just before the session acts on it.
        if self._turn and self._turn.cancelled:
            await self.abort()


def _v1_server(server: Json) -> Json:
    """Return an MCP server as version 1 spells it. Version 2 names the type stdio, and leaves empty lists out."""
    if server.get("type", "stdio") == "stdio":
        return {"args": [], "env": [], **besides(server, "type")}
    return {"headers": [], **server} if "url" in server else server
