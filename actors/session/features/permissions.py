"""A thread's permission mode, and which tool calls run in it, are put to the user, or are refused."""

from collections.abc import Awaitable, Callable

import attrs

from acptree.actors.session.thread_rules import Permit, ThreadRules
from acptree.protocol import events as ev
from acptree.protocol.calls import Call
from acptree.protocol.questions import Permission, PermissionOption, Verdict
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.stored_modes import keep_mode, kept_mode
from acptree.supervision.blocking import off_loop

OPTION = "mode"

ONCE = PermissionOption("allow_once", "Allow once", Verdict.ALLOW_ONCE)
ALWAYS = PermissionOption("allow_always", "Allow for this thread", Verdict.ALLOW_ALWAYS)
REJECT = PermissionOption("reject", "Reject", Verdict.REJECT_ONCE)

READ_ONLY = "This thread is in plan mode, where only read-only tools run. The user can change the mode."
NOT_ALLOWED = "The user did not allow this. Do not try to do it in another way."


class Permissions:
    """Implements `Gate`. Without `permit` there is nobody to ask, and so every question is answered with no."""

    def __init__(
        self, engine: str, widest: Mode, stored_as: str | None, permit: Permit | None, rules: ThreadRules
    ) -> None:
        self.mode = kept_mode(engine, stored_as, widest) if stored_as else widest
        self._engine, self._widest, self._permit, self._rules = engine, widest, permit, rules
        self._granted: set[tuple[str | None, ...]] = set()
        self._threads: list[str] = []

    @property
    def guarded(self) -> bool:
        return self.mode is not Mode.FULL or self._rules.denies

    def option(self) -> ev.Option:
        choices = tuple(ev.Choice(mode.value, mode.label, mode.description) for mode in self._widest.reachable())
        return ev.Option(OPTION, "Permissions", "mode", self.mode.value, choices)

    def keep_for(self, thread_id: str) -> None:
        """The mode is kept for the thread that was opened, and for the one that its engine has last moved to."""
        self._threads[1:] = [thread_id]
        keep_mode(self._engine, thread_id, self.mode)

    async def choose(self, mode: Mode, enforce: Callable[[], Awaitable[None]]) -> None:
        before, self.mode = self.mode, mode
        try:
            for thread_id in set(self._threads):
                keep_mode(self._engine, thread_id, mode)
            await enforce()
        except BaseException:
            self.mode = before
            raise

    async def judge(self, call: Call, before_asking: Callable[[], None] = lambda: None) -> str | None:
        if reason := await self._rules.denial(call):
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
