"""The delegate actor: one other agent with one session, kept for a while in case that is continued."""

import json
import math
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import attrs
import trio

from acptree.actors.agent import Agent
from acptree.actors.delegation.agents import Entry
from acptree.actors.delegation.elicitation import Person
from acptree.actors.delegation.progress import Progress
from acptree.actors.mcp_bridge.content import form_for, form_outcome
from acptree.protocol.acp.client import permission_details, permission_outcome
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import fenced, printable, title_from
from acptree.protocol.trace.redact import conceal
from acptree.runtimes.acp.local_services import LocalServices
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.supervision.actor import Actor, ChildSpec
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.spawn import Launch

MAX_DEPTH = 3
KEPT_SECONDS = 600
MAX_KEPT = 4
CANCEL_NOTICE_SECONDS = 0.5


@attrs.frozen
class Place:
    """Where delegates work. `depth` is theirs: 1 for those of an agent that a person is using."""

    cwd: str
    env: Mapping[str, str] = attrs.field(repr=False)
    keep: frozenset[str]
    depth: int

    def launch(self, entry: Entry) -> Launch:
        if self.depth > MAX_DEPTH:
            raise Failure("tooDeep", f"Delegation is limited to {MAX_DEPTH} levels. Do this task yourself.")
        stripped = set(map(str.upper, entry.strip_env))  # Windows ignores the case of a variable's name.
        env = {name: value for name, value in {**self.env, **entry.env}.items() if name.upper() not in stripped}
        for command in entry.commands:
            if program := chosen_program(command, Machine(env)):
                return Launch((program, *entry.args), self.cwd, env, self.keep)
        raise Failure("agentSpawn", f"{entry.label} needs the program {' or '.join(entry.commands)}. {entry.advice}")


@attrs.define
class Task:
    entry: Entry
    prompt: str
    session: str | None
    person: Person | None  # None if there is nobody to ask
    delivered: bool = False
    report: Progress = attrs.Factory(Progress)
    notes: list[str] = attrs.Factory(list)  # for the caller, beside the answer


class Delegate:
    _agent: Agent

    def __init__(self, parent: Actor, entry: Entry, launch: Launch, person: Person | None) -> None:
        self.session: str | None = None
        self.task: Task | None = None
        self._entry, self._launch = entry, launch
        self._person = None if entry.permissions == "reject" else person
        self._kept = trio.CancelScope()
        self._begun = trio.Event()
        self._refusal: OSError | None = None
        self._questions: set[trio.CancelScope] = set()
        self._free = trio.lowlevel.ParkingLot()
        self.leaving = False  # its task is cancelled or over
        self.actor = parent.start(ChildSpec("delegate", entry.name, self._run, TEMPORARY))
        self.actor.facts = lambda: {"state": "working" if self.task else "idle"}

    @property
    def usable(self) -> bool:
        return self.actor.stop_reason is None and self._agent.child.exit is None

    async def _run(self, actor: Actor) -> None:
        services = {**LocalServices(actor, self._launch).services(), "session/request_permission": self._permit}
        if self._person and self._entry.permissions == "ask":
            services["elicitation/create"] = self._fill
        try:
            self._agent = Agent(actor, self._entry.label, self._launch, self._updated, services)
            self._agent.child.conceal = partial(conceal, secrets=self._entry.secrets())
        except OSError as error:
            self._refusal = error
        self._begun.set()
        with self._kept:
            await trio.sleep_forever()
        actor.stop_reason = "its session was not continued"

    def reserve(self, task: Task) -> None:
        self.task, self._kept.deadline, self.leaving = task, math.inf, False
        self.actor.touch()

    async def carry_out(self, task: Task) -> None:
        """Raises RpcError unless the turn ends normally. Unless the agent is then surely idle, it is stopped."""
        try:
            await self._begun.wait()
            if self._refusal:
                raise self._refusal
            if self.session is None:
                opened = await self._agent.open(self._launch.cwd, task.session)
                if self._entry.mode:
                    await self._agent.set_mode(opened, self._entry.mode)
                self.session = task.session = opened
            task.delivered = True
            stop = await self._agent.turn(self.session, task.prompt, self._withdraw)
            if stop != "end_turn":
                raise Failure("stopped", f"{self._entry.label} did not finish: its turn ended with {stop}.")
        finally:
            self._withdraw()
            self.task, self._kept.deadline = None, trio.current_time() + KEPT_SECONDS
            self.actor.touch()
            if self.session is None or self._agent.working or not self.usable:
                self.actor.cancel("its task failed")
            self._free.unpark_all()

    async def settled(self) -> None:
        """Wait for the end of its task. Without one it is unusable, and is stopped to free its session."""
        await (self._free.park() if self.task else self.actor.stop("its agent has exited"))

    def _updated(self, session: str, update: Json) -> None:
        if self.task and self.task.delivered and session == self.session:
            self.task.report.take(update)

    def _withdraw(self) -> None:
        self.leaving = True
        for question in self._questions:
            question.cancel()

    async def _permit(self, request: Json) -> Json:
        match request:
            case {"toolCall": dict(call), "options": list(options)} if all(map(_is_option, options)):
                pass
            case _:
                raise invalid_params("A permission request needs a toolCall, and options that each have an optionId.")
        return permission_outcome(await self._unless_withdrawn(lambda task: self._decide(task, call, options)))

    async def _fill(self, request: Json) -> Json:
        person, form = self._person, form_for(self._entry.label, request)
        return form_outcome(await self._unless_withdrawn(lambda _: person.fill(form)) if person and form else None)

    async def _unless_withdrawn(self, ask: Callable[[Task], Awaitable[Json | None]]) -> Json | None:
        answer, scope = None, trio.CancelScope()
        if self.task and not self.leaving:
            with scope:
                self._questions.add(scope)
                try:
                    answer = await ask(self.task)
                finally:
                    self._questions.discard(scope)
        return None if scope.cancel_called else answer

    async def _decide(self, task: Task, call: Json, options: list[Json]) -> Json | None:
        def of_kind(kind: str) -> list[Json]:
            return [option for option in options if option.get("kind") == kind]

        call = task.report.calls.get(str(call.get("toolCallId")), {}) | {k: v for k, v in call.items() if v}
        consents, refusal = of_kind("allow_once") or of_kind("allow_always"), next(iter(of_kind("reject_once")), None)
        # Agents also put their questions this way, and leave to act is no answer to one. The prefix marks our own.
        question = len(consents) > 1 or str(call.get("toolCallId")).startswith("question-")
        if self._entry.permissions == "allow" and consents and not question:
            return consents[0]
        if self._person:
            named = [(str(each.get("name")), each) for each in options]
            chosen: Json | None = await self._person.choose(_question(self._entry.label, call), named)
            return chosen or refusal
        why = "its settings say so" if self._entry.permissions == "reject" else "there is nobody to ask"
        what = "A question was dismissed" if question else "Permission was refused"
        task.notes.append(f"{what}, since {why}: {title_from(str(call.get('title')))}")
        return refusal


def _is_option(option: object) -> bool:
    return isinstance(option, dict) and "optionId" in option


def _question(label: str, call: Json) -> str:
    title, details, given = str(call.get("title", "A tool call")), permission_details(call), call.get("rawInput")
    command = given.get("command") if isinstance(given, dict) else None
    # A title can be a summary, so the input is shown unless the title or a diff already says all of it.
    if given and not (command and str(command) in title) and (command or call.get("kind") != "edit" or not details):
        details.append(json.dumps(given, indent=2, ensure_ascii=False))
    return f"{label} asks for permission\n" + fenced(printable("\n".join([title, *details])))


class Delegates:
    """Each task gets a delegate of its own, unless it continues the session of one that is still here."""

    def __init__(self, parent: Actor, place: Place) -> None:
        self._parent, self._place = parent, place
        self._all: list[tuple[Task, Delegate]] = []  # each with its latest task, in the order of those

    def _holder(self, task: Task) -> Delegate | None:
        wanted = (task.entry.name, task.session)
        found = (delegate for last, delegate in self._all if task.session and (last.entry.name, last.session) == wanted)
        return next((delegate for delegate in found if not delegate.actor.stopped.is_set()), None)

    async def carry_out(self, task: Task) -> None:
        while (delegate := self._holder(task)) and (delegate.task or not delegate.usable):
            # A cancel that came just before this call needs a moment to take hold.
            with trio.move_on_after(math.inf if delegate.leaving else CANCEL_NOTICE_SECONDS) as waiting:
                await delegate.settled()
            if waiting.cancelled_caught and not delegate.leaving:
                raise Failure("busy", f"Session {task.session} is still working on an earlier call. Wait for that.")
        delegate = delegate or Delegate(self._parent, task.entry, self._place.launch(task.entry), task.person)
        others = [pair for pair in self._all if pair[1] is not delegate and not pair[1].actor.stopped.is_set()]
        self._all = [*others, (task, delegate)]
        delegate.reserve(task)
        try:
            await delegate.carry_out(task)
        finally:
            idle = [each for _, each in self._all if not (each.task or each.actor.stop_reason)]
            for each in idle[:-MAX_KEPT]:
                each.actor.cancel("newer sessions took its place")
