"""The gate, where all consent in a thread is decided.

A call is judged by the deny rules, the sandbox, the permission mode and the allow rules, in that order. What they leave
open goes to `decide`, as every question does. There the approval of the prompt's sender counts, and then a person.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs

from acptree.actors.session.config import SessionConfig
from acptree.actors.session.features.feature import Feature
from acptree.actors.session.features.permissions.thread_rules import COMMAND, ThreadRules
from acptree.actors.session.questions import Permit
from acptree.actors.session.subscribers import Consent, Subscriber
from acptree.actors.session.thread import Thread
from acptree.protocol import events as ev
from acptree.protocol.calls import Call, call_shown_as, with_all_known
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.questions import COMMAND_CARD, Approval, Form, Permission, PermissionOption, Subject, Verdict
from acptree.runtimes.interface.commands import OwnCommand
from acptree.runtimes.interface.delegation import has_guarded_caller
from acptree.runtimes.interface.gate import NOT_ALLOWED
from acptree.runtimes.interface.permission_modes import Mode
from acptree.state import writes
from acptree.state.thread_state import Kind, ThreadState
from acptree.supervision.blocking import off_loop

if TYPE_CHECKING:
    from acptree.actors.session.features.sandbox.feature import ThreadSandbox

OPTION = "mode"

ONCE = PermissionOption("allow_once", "Allow once", Verdict.ALLOW_ONCE)
ALWAYS = PermissionOption("allow_always", "Allow for this thread", Verdict.ALLOW_ALWAYS)
REJECT = PermissionOption("reject", "Reject", Verdict.REJECT_ONCE)

READ_ONLY = "This thread is in plan mode, where only read-only tools run. The user can change the mode."


class Permissions(Feature):
    """The feature that decides which of a thread's tool calls may run.

    It implements `Gate` for an engine that opens one. For any other engine, the rules answer what the engine asks.
    """

    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self.keeps_mode = False
        self.mode = Mode.FULL
        self.sender: Subscriber | None = None  # who sent the latest prompt. Their consent holds until the next one.
        self._overruled: set[Subscriber] = set()  # the senders whose approval a stricter entry has ended
        self._widest = Mode.FULL
        self._permit: Permit | None = None
        config = thread.config
        self._rules = ThreadRules(config.allow, config.deny, lambda: thread.engine.workspace, thread.subscribers.emit)
        self._granted: set[tuple[str | None, ...]] = set()
        self._thread_ids: list[str] = []
        self.sandbox: ThreadSandbox | None = None
        if config.sandbox:
            from acptree.actors.session.features.sandbox import feature

            self.sandbox = feature.ThreadSandbox(thread, self._rules, self._decide_if_attended)

    @property
    def commands(self) -> Sequence[OwnCommand]:
        return [OwnCommand(COMMAND, lambda turn: self._rules.run(turn.argument))]

    # The mode

    def open_gate(self, widest: Mode | None, stored_as: str | None, permit: Permit | None) -> None:
        """Begin in the mode of a stored thread. Without `permit` there is nobody to ask, so every answer is no."""
        self.mode = widest or Mode.FULL
        if stored_as:
            self.mode = _stored_mode(self._state_of(stored_as), self.mode)
        self.keeps_mode = widest is not None or self.mode is not Mode.FULL
        self._widest = widest or self.mode
        self._permit = permit

    @property
    def guarded(self) -> bool:
        return self.mode is not Mode.FULL or self.sandbox is not None or self._rules.denies

    def options(self) -> tuple[ev.Option, ...]:
        """Return the picker of the permission mode, if the thread has one."""
        if not (self.keeps_mode and (self.guarded or self.thread.engine.can_enforce_mode)):
            return ()
        choices = tuple(ev.Choice(mode.value, mode.label, mode.description) for mode in self._widest.reachable())
        return (ev.Option(OPTION, "Permissions", "mode", self.mode.value, choices),)

    def keep_for(self, thread_id: str) -> None:
        """Store the mode for the thread that was opened, and for the one that its engine has last moved to."""
        if self.keeps_mode:
            opened = self._thread_ids[:1]
            self._thread_ids = [*opened, thread_id]
            writes.soon(thread_id, self._storing_mode(thread_id), self.thread.engine_actor.fail)

    async def choose(self, mode: Mode) -> None:
        before = self.mode
        self.mode = mode
        try:
            for thread_id in set(self._thread_ids):
                await writes.now(thread_id, self._storing_mode(thread_id))
            await self.thread.engine.enforce_mode()
        except BaseException:
            self.mode = before
            raise

    def narrow(self, entry: SessionConfig, senders: Sequence[Subscriber]) -> list[str]:
        """Allow no more from now on than another entry does, also to the `senders` of the prompts that wait.

        Returns the flags that changed, or raises a Failure.
        """
        changed = []
        if entry.sandbox and not self.sandbox:
            raise self._too_wide("no sandbox, and this entry has --sandbox")
        if self.thread.runtime.speaks_acp:
            self._require_guards_of(entry)
        if self.keeps_mode and entry.permission and entry.permission is not self._widest:
            before = self.mode, self._widest.reachable()
            self.mode = strictest(self.mode, entry.permission)
            self._widest = strictest(self._widest, entry.permission)
            if before != (self.mode, self._widest.reachable()):
                changed.append("--permission")
        elif not (self.keeps_mode or self.thread.runtime.speaks_acp):
            self._require_mode_within(entry)
        changed += self._rules.narrow(entry.allow, entry.deny)
        approving = {each for each in (self.sender, *senders) if each and self._approval_of(each) is Approval.ALL}
        if approving and entry.permission is not Mode.FULL:
            self._overruled |= approving
            changed.append("--approve")
        if changed and self.keeps_mode:
            others = (each for each in self.thread.snapshot.options.options if each.id != OPTION)
            self.thread.subscribers.emit(ev.Options((*others, *self.options())))
        return changed

    def _require_mode_within(self, entry: SessionConfig) -> None:
        """Raise a Failure if the thread was opened with a wider mode than `entry` has.

        An engine that keeps its own mode takes the widest one only at its start. With no flag, it asks.
        """
        opened_in = self.thread.config.permission or Mode.ASK
        if strictest(opened_in, entry.permission or Mode.ASK) is not opened_in:
            raise self._too_wide("a wider --permission than this entry has")

    def _require_guards_of(self, entry: SessionConfig) -> None:
        """Raise a Failure if an ACP agent was not made to ask at its start, and `entry` needs it to."""
        if entry.permission not in (None, Mode.FULL) and not self.keeps_mode:
            raise self._too_wide("its agent's own mode, and not this entry's --permission")
        if entry.deny and not (self.keeps_mode or self.thread.config.deny):
            raise self._too_wide("none of this entry's deny rules")

    def _too_wide(self, what: str) -> Failure:
        advice = f"Run `acptree threads close {self.thread.id}`, and load it again."
        return Failure("unguardable", f"Thread {self.thread.id} is running with {what}. {advice}")

    def _state_of(self, thread_id: str) -> ThreadState:
        return ThreadState(self.thread.runtime.name, thread_id)

    def _storing_mode(self, thread_id: str) -> Callable[[], None]:
        record = None if self.mode is Mode.FULL else {"mode": self.mode.value}
        return lambda: self._state_of(thread_id).write(Kind.MODE, record)

    # Calls

    async def judge(self, call: Call, before_asking: Callable[[], None] = lambda: None) -> str | None:
        """Return None if a call may run, or else the reason for the model. A call that cannot be judged is refused."""
        try:
            refusal = await self._judge(call, before_asking)
            return await self.sandbox.before(call) if self.sandbox and not refusal else refusal
        except Failure as failure:
            self.thread.subscribers.emit(ev.warning(f"A tool call was refused.\n{failure.message}"))
            return f"This call could not be checked, so it was refused. {failure.message}"

    async def denial(self, call: Call) -> str | None:
        reason = await self._rules.denial(call)
        return await self.sandbox.refusal(call) if self.sandbox and not reason else reason

    async def deny_rules(self) -> list[str]:
        return await self._rules.deny_rules()

    async def _refusal(self, call: Call) -> str | None:
        """Return the reason for which a call is refused without a question, if there is one."""
        reason = await self.denial(call)
        if reason or not self.guarded or call.harmless:
            return reason
        return READ_ONLY if self.mode is Mode.PLAN else call.unguardable

    async def passes(self, call: Call) -> bool:
        return not await self._refusal(call) and await self._needs_no_question(call)

    async def _needs_no_question(self, call: Call) -> bool:
        if call.harmless or self.mode is Mode.FULL:
            return True
        if self.mode is Mode.ACCEPT_EDITS and await off_loop(call.edits_workspace, abandon=True):
            return True
        if self._grant_for(call) in self._granted:
            return True
        return not self._caller_decides and await self._rules.allows(call)

    @property
    def _caller_decides(self) -> bool:
        """Whether this is a guarded thread's delegate, whose allow rules would keep a call from that thread's gate."""
        controller = self.thread.subscribers.controller
        return controller is not None and has_guarded_caller(controller.offers)

    def _grant_for(self, call: Call) -> tuple[str | None, ...]:
        # In this mode an edit asks because of where it is, so a yes for one place says nothing of another.
        places = call.writes if self.mode is Mode.ACCEPT_EDITS else ()
        return (call.name, call.command, *call.scope, *places)

    async def _judge(self, call: Call, before_asking: Callable[[], None]) -> str | None:
        refusal = await self._refusal(call)
        if refusal or await self._needs_no_question(call):
            return refusal
        grant = self._grant_for(call)
        preview = await off_loop(call.preview, abandon=True)
        card = attrs.evolve(call.card, content=preview or call.card.content)
        before_asking()
        question = Permission(card, (ONCE, ALWAYS, REJECT))
        chosen = await self._rules.ask(call, question, self._permit) if self._permit else None
        if chosen not in (ONCE.id, ALWAYS.id):
            return NOT_ALLOWED
        if chosen == ALWAYS.id:
            self._granted.add(grant)
        return await self._refusal(call)  # The mode or the rules may have changed while the question was open.

    async def answer(self, question: Permission, permit: Permit) -> str | None:
        """Answer a request that the engine makes by itself. The thread that has called a delegate applies the rules."""
        consent = self._consent_of(self.sender) if self.sender else None
        if self.keeps_mode or (consent and consent.judge and not self.thread.config.deny):
            return await permit(question)
        options = self.thread.snapshot.options.options
        planning = any(each.category == "mode" and each.value == Mode.PLAN.value for each in options)
        engine = self.thread.engine
        call = attrs.evolve(call_shown_as(self._whole(question).tool, engine.workspace.cwd), shell=engine.shell)
        # With no mode of ours, a call that stays in the sandbox needs no question.
        is_confined = bool(self.sandbox and (call.command or call.writes) and not await self.sandbox.refusal(call))
        config = self.thread.config
        must_ask = planning or (config.delegated and not config.allow) or self._caller_decides
        return await self._rules.answer(question, call, permit, must_ask=must_ask, is_confined=is_confined)

    # What no rule and no mode decides

    def _consent_of(self, sender: Subscriber) -> Consent | None:
        return None if sender in self._overruled else sender.consent

    def _approval_of(self, sender: Subscriber) -> Approval:
        consent = self._consent_of(sender)
        return consent.approval if consent else Approval.ASK

    def may_share_a_turn(self, senders: Sequence[Subscriber]) -> bool:
        """Return whether the prompts of these senders may be in one turn, in which no call says whose it is."""
        return len(set(senders)) == 1 or all(self._approval_of(each) is Approval.ASK for each in senders)

    async def confirm(self, text: str, options: tuple[PermissionOption, ...]) -> str | None:
        """Have one of our own commands confirmed, on a card whose title is the first line of `text`."""
        return await self.thread.questions.on_a_card(COMMAND_CARD, text, options, self.decide)

    async def _decide_if_attended(self, question: Permission) -> str | None:
        return await self._permit(question) if self._permit else None

    async def decide(self, question: Permission | Form) -> Any:
        """Have a question decided. Return the chosen option's id, a form's answers, or None for a dismissal."""
        consent = self._consent_of(self.sender) if self.sender else None
        if consent and consent.approval is Approval.NONE:
            refusal = question.no if isinstance(question, Permission) else None
            consent.decided(question, refusal)
            return refusal
        if consent is None or isinstance(question, Form):
            return await self.thread.questions.ask(question)
        if consent.judge and question.subject is Subject.CALL:
            # As an open question, so that a cancel also withdraws what the calling thread is asking.
            return await self.thread.questions.ask(question, partial(self._decide_for_delegate, question, consent))
        return self._approved(question, consent) or await self.thread.questions.ask(question)

    async def _decide_for_delegate(self, question: Permission, consent: Consent) -> Any:
        """Decide a delegate's request: by the calling thread's gate, then its entry's approval, then a person."""
        assert consent.judge
        may_run = await consent.judge(self._whole(question).tool)
        if may_run is not None:
            return question.yes if may_run else question.no
        return self._approved(question, consent) or await self.thread.questions.ask_whoever_is_there(question)

    def _approved(self, question: Permission, consent: Consent) -> str | None:
        """Return the option that agrees if the sender has approved of the request ahead of time, or else None."""
        if not consent.approval.covers(self._whole(question)):
            return None
        consent.decided(question, question.yes)
        return question.yes

    def _whole(self, question: Permission) -> Permission:
        """Return the request, with all that was said of its call before."""
        known = self.thread.snapshot.open_calls.get(question.tool.id)
        return attrs.evolve(question, tool=with_all_known(question.tool, known))


def strictest(*modes: Mode) -> Mode:
    return next(mode for mode in Mode if mode in modes)


def _stored_mode(stored: ThreadState, widest: Mode) -> Mode:
    """Return the mode to open a thread in, which is its last one unless that is wider than `widest`."""
    if not stored.path(Kind.MODE).exists():
        return widest
    last = stored.read(Kind.MODE).get("mode")
    if last not in [mode.value for mode in Mode]:
        return strictest(*Mode)  # The record cannot be read.
    return strictest(Mode(last), widest)
