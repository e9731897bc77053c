"""A thread's permission mode, and which tool calls run in it, are put to the user, or are refused."""

from collections.abc import Callable, Sequence

import attrs

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.permissions.thread_rules import COMMAND, Permit, ThreadRules
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.protocol.calls import Call
from acptree.protocol.questions import Permission, PermissionOption, Verdict
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.permission_modes import Mode
from acptree.state.thread_state import Kind, ThreadState
from acptree.supervision.blocking import off_loop

OPTION = "mode"

ONCE = PermissionOption("allow_once", "Allow once", Verdict.ALLOW_ONCE)
ALWAYS = PermissionOption("allow_always", "Allow for this thread", Verdict.ALLOW_ALWAYS)
REJECT = PermissionOption("reject", "Reject", Verdict.REJECT_ONCE)

READ_ONLY = "This thread is in plan mode, where only read-only tools run. The user can change the mode."
NOT_ALLOWED = "The user did not allow this. Do not try to do it in another way."


class Permissions(Feature):
    """Implements `Gate` for an engine that opens one. For any other, the rules answer what the engine asks."""

    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self.has_gate = False
        self.mode = Mode.FULL
        self._widest = Mode.FULL
        self._permit: Permit | None = None
        config = thread.config
        self._rules = ThreadRules(
            config.allow, config.deny, lambda: thread.engine.workspace.cwd, thread.subscribers.emit
        )
        self._granted: set[tuple[str | None, ...]] = set()
        self._thread_ids: list[str] = []

    @property
    def commands(self) -> Sequence[OwnCommand]:
        return [OwnCommand(COMMAND, lambda turn: self._rules.run(turn.argument))]

    # The mode

    def open_gate(self, widest: Mode, stored_as: str | None, permit: Permit | None) -> None:
        """Begin in the mode of a stored thread. Without `permit` there is nobody to ask, so every answer is no."""
        self.has_gate = True
        self.mode = _stored_mode(self._state_of(stored_as), widest) if stored_as else widest
        self._widest = widest
        self._permit = permit

    @property
    def guarded(self) -> bool:
        return self.mode is not Mode.FULL or self._rules.denies

    def options(self) -> tuple[ev.Option, ...]:
        """The picker of the mode, if the thread has one."""
        if not (self.has_gate and (self.guarded or self.thread.engine.can_enforce_mode)):
            return ()
        choices = tuple(ev.Choice(mode.value, mode.label, mode.description) for mode in self._widest.reachable())
        return (ev.Option(OPTION, "Permissions", "mode", self.mode.value, choices),)

    def keep_for(self, thread_id: str) -> None:
        """Store the mode for the thread that was opened, and for the one that its engine has last moved to."""
        if self.has_gate:
            self._thread_ids[1:] = [thread_id]
            self._store_mode(thread_id)

    async def choose(self, mode: Mode) -> None:
        before = self.mode
        self.mode = mode
        try:
            for thread_id in set(self._thread_ids):
                self._store_mode(thread_id)
            await self.thread.engine.enforce_mode()
        except BaseException:
            self.mode = before
            raise

    def _state_of(self, thread_id: str) -> ThreadState:
        return ThreadState(self.thread.runtime.name, thread_id)

    def _store_mode(self, thread_id: str) -> None:
        self._state_of(thread_id).write(Kind.MODE, None if self.mode is Mode.FULL else {"mode": self.mode.value})

    # Calls

    async def judge(self, call: Call, before_asking: Callable[[], None] = lambda: None) -> str | None:
        reason = await self._rules.denial(call)
        if reason:
            return reason
        if not self.guarded or call.harmless:
            return None
        if self.mode is Mode.PLAN:
            return READ_ONLY
        if call.unguardable:
            return call.unguardable
        if self.mode is Mode.FULL:
            return None
        edits = self.mode is Mode.ACCEPT_EDITS
        if edits and await off_loop(call.edits_workspace, abandon=True):
            return None
        # In this mode an edit asks because of where it is, so a yes for one place says nothing of another.
        grant = (call.name, call.command, *call.scope, *(call.writes if edits else ()))
        if grant in self._granted or await self._rules.allows(call):
            return None
        card = attrs.evolve(call.card, content=await off_loop(call.preview, abandon=True) or call.card.content)
        before_asking()
        question = Permission(card, (ONCE, ALWAYS, REJECT))
        chosen = await self._rules.ask(call, question, self._permit) if self._permit else None
        if chosen == ALWAYS.id:
            self._granted.add(grant)
        return None if chosen in (ONCE.id, ALWAYS.id) else NOT_ALLOWED

    async def answer(self, question: Permission, permit: Permit) -> str | None:
        """Answer a request that the engine makes by itself. The thread that has called a delegate applies the rules."""
        if self.has_gate or self.thread.config.delegated:
            return await permit(question)
        snapshot = self.thread.snapshot
        card = snapshot.open_calls.get(question.tool.id, question.tool).changed_by(question.tool)
        planning = any(each.category == "mode" and each.value == Mode.PLAN.value for each in snapshot.options.options)
        return await self._rules.answer(question, card, permit, planning=planning)


def _stored_mode(stored: ThreadState, widest: Mode) -> Mode:
    """The mode to open a thread in: its last one, but none that is wider than the flag's."""
    if not stored.path(Kind.MODE).exists():
        return widest
    last = stored.read(Kind.MODE).get("mode")
    # The modes are listed from the strictest, which is also the one for a record that cannot be read.
    is_known = last in [mode.value for mode in Mode]
    return next(mode for mode in Mode if not is_known or mode.value == last or mode is widest)
