"""One thread of an ACP agent, in a process of its own."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from attrs import evolve

from acptree.protocol import events as ev
from acptree.protocol import forms
from acptree.protocol.acp import parse, render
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
from acptree.runtimes.acp.client_side import pass_to_editor
from acptree.runtimes.acp.config import AgentConfig
from acptree.runtimes.acp.conversation import AgentConversation
from acptree.runtimes.acp.costs import ThreadCost
from acptree.runtimes.acp.damage import damage_in
from acptree.runtimes.acp.guard.guard import Guard
from acptree.runtimes.acp.guard.hook_server import SCRIPT
from acptree.runtimes.acp.habits import Activity
from acptree.runtimes.acp.process import AgentError, AgentProcess
from acptree.runtimes.acp.settings import AgentSettings
from acptree.runtimes.acp.subagents import ABOUT_CHILDREN, without_links
from acptree.runtimes.acp.thread_notes import KeptNote, Note
from acptree.runtimes.acp.work import AgentWork
from acptree.runtimes.interface.engine import Engine, Start
from acptree.runtimes.interface.session import Halted, Session
from acptree.runtimes.interface.turn import Turn
from acptree.runtimes.interface.workspace import Workspace
from acptree.supervision.blocking import off_loop

# Version 1 never confirms a prompt. One counts as taken at the first sign of work, or if it is not refused this soon.
ACCEPT_SECONDS = 0.25
REFUSALS = (AUTH_REQUIRED, INVALID_PARAMS, METHOD_NOT_FOUND, NOT_FOUND)
CLOSE_SECONDS = 1
BEGAN_UNGUARDED = (
    "{} began a turn by itself, in which the new deny rule would not hold, so that turn was stopped. "
    "Your next prompt starts it again with the rule."
)


class AcpEngine(Engine):
    """The engine for one thread of an ACP agent. It is also the agent's client, through `request` and `notify`."""

    _agent: AgentProcess
    _work: AgentWork
    _damage: str | None = None  # the latest warning about the agent's own file
    helpers = (SCRIPT,)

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
        note = config.notes.read(earlier) if config.notes and earlier else Note()
        self._note = KeptNote(note, config.notes, lambda: self.thread_id, workspace.cwd)
        self._settings = AgentSettings(session, config, earlier)
        self.shell = self._settings.habits.shell(config.launch.env)
        self.notices_kills = self._settings.habits.notices_kills
        self.cost = self._settings.habits.cost
        self._may_be_unstored = earlier is None
        self._ever_open = trio.Event()
        self._replaying = False
        self._turn: Turn | None = None
        self._unconfirmed = False
        self._thread_cost = ThreadCost(session, self._note)
        self._conversation = AgentConversation(session.send, self._note, self._thread_cost, is_kept=bool(config.claim))

    # The process

    async def run(self, start: Start, *, task_status: trio.TaskStatus[None]) -> None:
        session = self._session
        config = self._config
        child = session.spawn(await self._settings.launch(self.workspace, self._thread_cost.add))
        habits = self._settings.habits
        self._work = AgentWork(config.title, habits, session.send, session.actor.beside, self._check_budget)
        agent = AgentProcess(session.actor, config.title, child, self)
        self._agent = agent
        self.channel = agent
        agent.peer.pace = session.pace
        offers = session.controller.offers if session.controller else {}
        await self._warn_of_damage()
        await agent.initialize(offers, child_sessions=habits.has_child_sessions)
        await config.sign_in.prepare(agent)
        try:
            await self._open()
        except AgentError as error:
            await self._open_after(error)
        await self._settings.finish_start(agent, self.thread_id or "")
        if not self._ever_open.is_set():
            await self._settings.put_back(self._note.now.choices)
        if start is Start.LOAD and config.notes:
            await self._show_title()
        if not self._ever_open.is_set():
            self._thread_cost.show()
        self._ever_open.set()
        task_status.started()
        try:
            raise await agent.ended()
        except trio.Cancelled:
            with trio.move_on_after(CLOSE_SECONDS, shield=True), suppress(RpcError, Disconnected):
                if agent.can("close"):
                    await agent.call("session/close", {"sessionId": self.thread_id})
            raise

    async def _warn_of_damage(self) -> None:
        about = self.thread_id or self._source
        if about:
            files = self._settings.habits.thread_files(self._config.launch.env, self._note.now.alias or about)
            damage = await off_loop(damage_in, files, self._config.title, about, abandon=True)
            if damage and damage != self._damage:
                self._session.send(ev.warning(damage))
            self._damage = damage

    @property
    def _guard(self) -> Guard | None:
        return self._settings.guard

    def _opening(self) -> Json:
        params = {**besides(self.workspace.original.params, "replayFrom", "sessionId"), "cwd": self.workspace.cwd}
        params["mcpServers"] = [_v1_server(server) for server in params.get("mcpServers") or ()]
        return self._settings.opening(params, self._note.now.cost or 0)

    async def _open(self) -> None:
        agent = self._agent
        params = self._opening()
        if self.thread_id:
            method = agent.way_to_continue(replay=bool(self._config.claim) and not self._ever_open.is_set())
        else:
            method = "session/fork" if self._source else "session/new"
        about = self.thread_id or self._source
        if about:
            params["sessionId"] = about
            agent.rename(about, self._note.now.alias or about)
        self._replaying = about is not None
        if about and method != "session/load" and not self._ever_open.is_set():
            self._conversation.parser.missed_history()
        result = await agent.control(method, params, self._opened)
        self.workspace.original.extra.update(besides(result, "sessionId", "configOptions", "modes"))
        if self.thread_id is None:
            self.thread_id = agent.new_id(result)
            self._note.now = evolve(self._note.now, alias=None)
            self._claim = self._config.claim(self.thread_id) if self._config.claim else None
            self._session.writes(self.thread_id)

    async def _open_after(self, error: AgentError) -> None:
        """Open the thread in the way that a first try's error calls for, or raise."""
        agent = self._agent
        stored = self.thread_id
        is_vague = error.code in (INTERNAL_ERROR, INVALID_PARAMS)
        is_unknown = stored and (error.code == NOT_FOUND or (is_vague and await agent.listed(stored) == {}))
        if stored and is_unknown and self._may_be_unstored:
            # Claude and Codex store a session only once its model has been prompted.
            result = await agent.control("session/new", self._opening(), self._opened)
            agent.rename(stored, agent.new_id(result))
            self._note.keep(alias=agent.new_id(result))
        elif stored and is_unknown and is_vague:
            # Version 2 demands the error code for an unknown session, which version 1 only advises.
            raise unknown_thread(stored, f"{self._config.title} says: {' '.join(error.message.split())}") from None
        elif error.code == AUTH_REQUIRED and await self._config.sign_in.repeat(agent):
            await self._open()
        else:
            raise error

    async def _show_title(self) -> None:
        """Send the thread's title. Version 2 gives it with each resume, but a version 1 agent only in its list."""
        row = None if self._note.now.title else await self._agent.listed(self.thread_id or "", self.workspace.cwd)
        title = self._note.now.title or (row or {}).get("title")
        if isinstance(title, str):
            self._session.send(ev.Title(title))

    def _opened(self, result: Any) -> None:
        # This runs in the reader's task, since the very next message may be live, and may change an option.
        self._replaying = False
        self._settings.opened(result if isinstance(result, dict) else {})

    async def history(self) -> AsyncGenerator[Iterable[ev.Event]]:
        await self._ever_open.wait()
        for batch in self._conversation.history():
            yield batch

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
        await self.enforce_mode()
        await self._settings.check_prompt(params["prompt"])
        turn.deliver()
        self._may_be_unstored &= turn.typed is not None
        self._turn = turn
        self._unconfirmed = True
        self._work.prompt_begins()
        self._settings.relay.prompt_begins()
        self._session.actor.beside(partial(self._confirm_unless_refused, turn))
        try:
            result = await self._agent.call("session/prompt", params)
            self._confirm()
            # Nobody sees what follows the turn of a run or of a delegate.
            await self._work.finished(with_pauses=turn.is_of_a_run or self._config.claim is None)
            if self._guard:
                await self._guard.checked()
        except AgentError as error:
            if self._unconfirmed and error.code in REFUSALS:
                turn.refuse()
            self._session.spending.may_spend()  # If the agent has stopped at our budget, that is the turn's verdict.
            raise
        finally:
            self._turn = None
            self._unconfirmed = False
            failure = self._work.prompt_ends()
            self._keep_choices()  # The agent can change them too, as when it leaves its plan mode.
        if failure:
            raise failure
        given = result if isinstance(result, dict) else {}
        turn.original.extra.update(besides(given, "stopReason"))
        try:
            return await self._settings.relay.true_ending(ev.StopReason(given.get("stopReason")))
        except ValueError:
            raise Failure(
                "stopped", f"{self._config.title} ended its turn with {given.get('stopReason')!r:.100}."
            ) from None

    async def _check_budget(self) -> None:
        """Stop the turn if the budget is spent. Claude ends a workflow at its budget, and reports neither."""
        command = self._settings.habits.cost_command
        if command is None or self._settings.budget is None or self._work.is_told_to_stop:
            return
        params = {"sessionId": self.thread_id, "prompt": [render.block(command)]}
        await self._thread_cost.check(partial(self._agent.call, "session/prompt", params))

    async def _confirm_unless_refused(self, turn: Turn) -> None:
        await trio.sleep(ACCEPT_SECONDS)
        if self._turn is turn:
            self._confirm()

    def _confirm(self) -> None:
        turn = self._turn
        if self._unconfirmed and turn:
            self._unconfirmed = False
            turn.accept(self._conversation.add_prompt(turn.content))

    async def abort(self) -> None:
        if not self._work.is_told_to_stop:
            self._work.is_told_to_stop = True
            self._agent.notify("session/cancel", {"sessionId": self.thread_id})

    async def set_option(self, option_id: str, value: str) -> None:
        await self._settings.set_option(option_id, value)
        self._keep_choices(option_id)

    def _keep_choices(self, *newly_chosen: str) -> None:
        choices = self._settings.values_of({*self._note.now.choices, *newly_chosen})
        if choices != self._note.now.choices:
            self._note.keep(choices=choices)

    @property
    def is_outdated(self) -> bool:
        return self._settings.is_outdated

    async def set_unlisted_model(self, value: str) -> bool:
        return await self._settings.set_unlisted_model(value)

    async def enforce_mode(self) -> None:
        await self._settings.enforce()

    async def set_title(self, title: str) -> None:
        await self._agent.control("session/set_title", {"sessionId": self.thread_id, "title": title})
        self._note.keep(title=title)
        self._session.send(ev.Title(title))

    # What the agent sends

    def notify(self, method: str, params: Any) -> None:
        is_ours = isinstance(params, dict) and self.thread_id in (params.get("sessionId"), None)
        habits = self._settings.habits
        activity = habits.activity(method, params) if is_ours and not self._replaying else None
        if activity:
            self._work.changed(activity)
            spent = habits.spent(method, params) if self._work.is_cut_short else None
            if spent:
                self._thread_cost.reported(spent)
        if activity is Activity.WORKING and not self._turn and self._settings.lacks_hook:
            self._session.send(Halted(Failure("unguardable", BEGAN_UNGUARDED.format(self._config.title))))
        match method, params:
            case "session/update", {"update": dict(update)} if self._is_of_a_child(update, is_ours=is_ours):
                if not self._replaying:
                    self._work.child_updated(params.get("sessionId"), update)
            case "session/update", {"update": dict(update)} if is_ours:
                self._updated(without_links(update) if habits.has_child_sessions else update)
            case _ if not activity:
                controller = self._session.controller
                if controller:
                    self._config.sign_in.pass_on(controller.peer, method, params)

    def _is_of_a_child(self, update: Json, *, is_ours: bool) -> bool:
        is_about_one = update.get("sessionUpdate") in ABOUT_CHILDREN
        return self._settings.habits.has_child_sessions and (is_about_one or not is_ours)

    def _updated(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk"} if self._thread_cost.is_being_asked:
                pass
            case {"sessionUpdate": "config_option_update" | "current_mode_update"}:
                self._settings.updated(update)
            case _ if not self._replaying:
                self._show(update)
            case _:
                self._conversation.replayed(update, is_first_process=not self._ever_open.is_set())

    def _show(self, update: Json) -> None:
        if self._unconfirmed and str(update.get("sessionUpdate")).startswith(("agent_", "tool_call", "plan")):
            self._confirm()
        event = self._conversation.parser.parse(update)
        if self._guard:
            self._guard.observe(event.meaning)
        for meaning in event.meaning:
            self._work.saw(meaning)
        self._conversation.show(event)

    async def request(self, method: str, params: Any) -> Any:
        subagent = None
        if isinstance(params, dict) and self._work.children.has(params.get("sessionId")):
            subagent = self._work.children.at_work(params["sessionId"])
            params = {**params, "sessionId": self.thread_id}
        if method == "session/request_permission":
            self._confirm()
            question = parse.permission(params)
            chosen = await self._settings.permit(evolve(question, tool=evolve(question.tool, subagent=subagent)))
            await self._cancel_first()
            return render.permission_outcome(chosen)
        form = forms.relayed_form(params) if method == "elicitation/create" else None
        if form:
            self._confirm()
            answers = await self._session.fill(form)
            await self._cancel_first()
            return forms.form_outcome(answers)
        if self._guard:
            params = await self._guard.for_client(method, params)
        return await pass_to_editor(self._session, self._config.launch._replace(cwd=self.workspace.cwd), method, params)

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
