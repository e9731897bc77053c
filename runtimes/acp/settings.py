"""The settings of one thread of an ACP agent: its options, its budget, its guard, and the mode that this needs."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property, partial

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Permission
from acptree.runtimes.acp.config import AgentConfig
from acptree.runtimes.acp.edit_hook import EditHook
from acptree.runtimes.acp.guard.guard import Guard
from acptree.runtimes.acp.guard.levers import Levers, levers_for
from acptree.runtimes.acp.habits import Habits
from acptree.runtimes.acp.options import Pickers
from acptree.runtimes.acp.process import AgentError, AgentProcess
from acptree.runtimes.acp.relay import Relay
from acptree.runtimes.interface.guards import Cost
from acptree.runtimes.interface.session import Session
from acptree.runtimes.interface.workspace import Workspace
from acptree.supervision.process.spawn import Launch

LEAST_BUDGET = 0.0001  # An agent may take 0 for no limit.
OTHER_MODE = "{} is in its mode `{}`, which the thread's guard needs, and not in `{}`, which its entry names."


class AgentSettings:
    """The settings of a thread, through all its processes. `stored` is the thread whose permission mode it takes."""

    _agent: AgentProcess
    relay: Relay
    _workspace: Workspace

    def __init__(self, session: Session, config: AgentConfig, stored: str | None) -> None:
        self.guard: Guard | None = None  # of the present process
        self._session = session
        self._config = config
        self._gate = config.guarding.gate or session.gate(session.permission, stored)
        self._pickers = Pickers()
        self._thread_id: str | None = None  # once the present process has opened the thread
        self._edit_hook: EditHook | None = None
        self._budget: float | None = None  # with which that process was started

    @cached_property
    def levers(self) -> Levers | None:
        """What is known of the agent, if anything."""
        known = self._config.guarding.levers
        return known() if known else levers_for(self._config.launch.argv)

    @property
    def habits(self) -> Habits:
        return self.levers or Habits()

    @property
    def budget(self) -> float | None:
        given = self._config.guarding.budget
        return self._session.spending.budget if given is None else given

    @property
    def _hooked_by(self) -> Levers | None:
        return None if self._config.guarding.asking_mode else self.levers

    def _new_guard(self) -> Guard:
        return Guard(
            session=self._session,
            gate=self._gate,
            title=self._config.title,
            workspace=self._workspace,
            launch=self._config.launch._replace(cwd=self._workspace.cwd),
            shell=self.habits.shell(self._config.launch.env),
            levers=self._hooked_by,
            asking_mode=self._config.guarding.asking_mode,
        )

    # Starting a process

    async def launch(self, workspace: Workspace, add_cost: Callable[[float], None]) -> Launch:
        """Return how to start the thread's next process. `add_cost` takes what its own figure leaves out."""
        self._workspace = workspace
        self._thread_id = None
        self._take_budget()
        self._pickers.hides_mode = self._gate.keeps_mode
        self.guard = self._new_guard() if self._gate.guarded or self._gate.keeps_mode else None
        launch = await self.guard.prepare() if self.guard else self._config.launch._replace(cwd=workspace.cwd)
        self._edit_hook = None
        levers = self._hooked_by
        wants_hook = self._session.files.reset_edit_hook()
        if wants_hook and levers and levers.takes_hook(launch) and not self.guard:
            self._edit_hook = EditHook(self._session, levers)
            launch = await self._edit_hook.prepare(launch)
        self.relay = self.habits.relay(self._session, self.permit, add_cost)
        return await self.relay.prepare(launch)

    def _take_budget(self) -> None:
        """Take note of the thread's limit on cost. Say how far it holds, or raise a Failure if it cannot."""
        is_news = self._budget is None
        self._budget = self.budget
        caveat = None if self._budget is None else self.habits.cost.caveat(self._config.title)
        if caveat and is_news:
            self._session.send(ev.warning(caveat))

    def opening(self, params: Json, spent: float) -> Json:
        """Return the params that open the thread, with what its limits and its guard need."""
        left = None if self._budget is None else max(self._budget - spent, LEAST_BUDGET)
        params = self.habits.reporting(params, left)
        hook = self.guard or self._edit_hook
        return hook.opening(params) if hook else params

    def opened(self, result: Json) -> None:
        self._pickers.opened(result)
        self._session.send(self._pickers.event())

    async def finish_start(self, agent: AgentProcess, thread_id: str) -> None:
        """Put the session that has been opened into the mode that its guard needs, or that the user wants."""
        self._agent = agent
        mode = self._config.guarding.mode
        if self._edit_hook:
            self._session.actor.beside(partial(self._edit_hook.confirm, agent, self._workspace.cwd))
        if self.guard:
            await self.guard.confirm(agent, mode or self._pickers.mode)
            if mode and self.guard.fixed_mode not in (None, mode):
                self._session.send(ev.warning(OTHER_MODE.format(self._config.title, self.guard.fixed_mode, mode)))
            mode = self.guard.fixed_mode or mode or self.guard.plain_mode
            self._pickers.hides_mode |= self.guard.fixed_mode is not None
        if mode:
            await self._set_mode(thread_id, mode)
        self._thread_id = thread_id

    # Consent

    async def permit(self, question: Permission, call_id: str | None = None) -> str | None:
        """Answer a request of the agent's own."""
        return await self.guard.answer(question, call_id) if self.guard else await self._session.permit(question)

    async def check_prompt(self, prompt: list[Json]) -> None:
        """Raise a Failure if a prompt would make the agent do what the gate refuses."""
        if self.guard and self._gate.guarded:
            for card in await self.relay.calls_in(prompt):
                await self.guard.refuse_unless_allowed(card)

    # Changes

    async def _set_mode(self, thread_id: str, mode: str) -> None:
        method, params = self._pickers.request_for_mode(mode)
        try:
            self._pickers.listed(await self._agent.control(method, {"sessionId": thread_id, **params}))
        except AgentError as error:
            raise error.but(f"{self._config.title} did not take the mode {mode}.") from None
        self._pickers.chosen("mode", mode)
        self._session.send(self._pickers.event())

    async def set_option(self, option_id: str, value: str) -> None:
        method, params = self._pickers.request(option_id, value)
        result = await self._agent.control(method, {"sessionId": self._thread_id, **params})
        if "configId" not in params:
            self._pickers.chosen(option_id, value)
        self._pickers.listed(result)
        self._session.send(self._pickers.event())

    def values_of(self, option_ids: Collection[str]) -> dict[str, str]:
        """Return the present values of these options in the agent's order, in which a model precedes its efforts."""
        return {option.id: option.value for option in self._pickers.event().options if option.id in option_ids}

    async def put_back(self, choices: Mapping[str, str]) -> None:
        """Choose again what a stored thread had chosen, since an agent may go on with its defaults instead."""
        for option_id, value in choices.items():
            has_given_mode = self._pickers.hides_mode or self._config.guarding.mode
            if (has_given_mode and self._pickers.is_mode(option_id)) or self._has(option_id, value):
                continue
            with suppress(AgentError):
                await self.set_option(option_id, value)
            if not self._has(option_id, value):
                text = f"This thread had {value} as its {option_id}, and {self._config.title} no longer takes that."
                self._session.send(ev.warning(text))

    def _has(self, option_id: str, value: str) -> bool:
        return self.values_of([option_id]) == {option_id: value}

    async def set_unlisted_model(self, value: str) -> bool:
        """Choose a model that the agent lists only in the older way, as Codex does each with its effort."""
        if not self._pickers.has_older_model(value):
            return False
        await self._agent.control("session/set_model", {"sessionId": self._thread_id, "modelId": value})
        return True

    def updated(self, update: Json) -> None:
        """Take in an update of the options or of the mode. An agent that has left its fixed mode is put back."""
        self._pickers.listed(update)
        self._pickers.chosen("mode", str(update.get("currentModeId")))
        self._session.send(self._pickers.event())
        fixed_mode = self.guard and self.guard.fixed_mode
        if fixed_mode and self._thread_id and self._pickers.mode not in (None, fixed_mode):
            self._session.actor.beside(partial(self._set_mode, self._thread_id, fixed_mode))

    @property
    def is_outdated(self) -> bool:
        """Whether the next process would have a hook or a budget that this one lacks."""
        has_old_budget = self._thread_id is not None and self._budget != self.budget
        return self.lacks_hook or (has_old_budget and self.habits.cost is Cost.OWN_BUDGET)

    @property
    def lacks_hook(self) -> bool:
        """Whether the thread has become guarded since its process was started, and the next one could have our hook."""
        return self.guard is None and self._thread_id is not None and self._gate.guarded and bool(self._hooked_by)

    async def enforce(self) -> None:
        """Guard a process that was started unguarded, if that is needed by now. Raises a Failure if it cannot be."""
        if self.guard or not (self._thread_id and self._gate.guarded):
            return
        if self.lacks_hook:
            raise Failure("unguardable", f"{self._config.title} was started unguarded, and cannot be made to ask now.")
        self.guard = self._new_guard()
        try:
            await self.finish_start(self._agent, self._thread_id)
        except BaseException:
            self.guard = None
            raise
