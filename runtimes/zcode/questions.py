"""The engine's questions for a person. It repeats each under new ids until answered; the person is asked once."""

import json
from collections.abc import Awaitable, Callable

import trio
from attrs import define, evolve, field

from acptree.protocol.events import Choice, Subagent
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Request
from acptree.protocol.questions import Field, FieldKind, Form, Permission, PermissionOption, Verdict
from acptree.protocol.structure import lenient
from acptree.runtimes.interface.session import Session
from acptree.runtimes.zcode import tools
from acptree.runtimes.zcode.guard import Guard
from acptree.runtimes.zcode.records import Asked, Offer, Question

# A repeat can cross our answer on the wire, so answers are kept for a while.
REMEMBERED = 64
# The only option of an MCP server's question that takes free text.
FREE_TEXT = "__zcode_free_text__"

# ZCode calls this answer "Always allow in this project". It would store it in the thread's database, and then not
# ask even in a later run that approves nothing. So we remember it ourselves, and ZCode is only ever told "once".
LASTING = "allow_project"

# With no reason, the model gets ZCode's own instruction to stop.
DENY = {"decision": "deny"}
ALLOW = {"decision": "allow"}
DECLINE = {"action": "decline"}

_VERDICTS = {"allow_once": Verdict.ALLOW_ONCE, "allow_always": Verdict.ALLOW_ALWAYS, "deny": Verdict.REJECT_ONCE}


@define
class _Open:
    asked: Asked
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    repeats: list[Request] = field(factory=list)


class Questions:
    def __init__(self, session: Session, guard: Guard, cwd: str, owner: Callable[[str], Subagent | None]) -> None:
        self._owner = owner  # of a call
        self._session = session
        self._guard = guard
        self._cwd = cwd
        self._open: dict[str, _Open] = {}
        self._answered: dict[str, Json] = {}

    def permission(self, request: Request) -> None:
        self._ask_once(request, lenient(Asked, request.params), self._permit, DENY)

    def user_input(self, request: Request) -> None:
        asked = lenient(Asked, request.params)
        ask = self._approve_plan if asked.interaction == "plan_approval" else self._answer_questions
        self._ask_once(request, asked, ask, DECLINE)

    def resolved(self, tool_id: str) -> None:
        """Withdraw the question about a call that the engine has settled by itself, as by a saved rule."""
        self._withdraw(lambda asked: asked.card == tool_id)

    def turn_ended(self) -> None:
        """Withdraw the turn's questions, except those of subagents, which can outlive the turn."""
        self._withdraw(lambda asked: not asked.agent_id)

    def subagent_ended(self, agent_id: str) -> None:
        self._withdraw(lambda asked: asked.agent_id == agent_id)

    def _withdraw(self, chosen: Callable[[Asked], bool]) -> None:
        for question in self._open.values():
            if chosen(question.asked):
                question.scope.cancel()

    def _ask_once(self, request: Request, asked: Asked, ask: Callable[[Asked], Awaitable[Json]], refusal: Json) -> None:
        key = f"{request.method} {asked.request_id or request.id}"
        if key in self._answered:
            request.respond(self._answered[key])
        elif key in self._open:
            self._open[key].repeats.append(request)
        else:
            question = _Open(asked)
            self._open[key] = question

            async def run() -> Json:
                answer = refusal
                try:
                    with question.scope:
                        answer = await ask(asked)
                finally:
                    del self._open[key]
                    self._answered[key] = answer
                    if len(self._answered) > REMEMBERED:
                        del self._answered[next(iter(self._answered))]
                    for each in (request, *question.repeats):
                        each.respond(answer)
                return answer

            request.answer_with(run)

    async def _permit(self, asked: Asked) -> Json:
        once = next((offer.response for offer in asked.options if offer.kind == "allow_once"), ALLOW)
        may_last = not self._guard.has_rules  # A call that is not put to the gate meets no deny rule.
        if may_last and _grant(asked) in self._guard.granted:
            return once
        offers = [offer for offer in asked.options if offer.kind != "allow_always" or may_last]
        offered = {offer.option_id: offer for offer in offers}
        options = list(map(_option, offered.values()))
        if all(option.kind is not Verdict.REJECT_ONCE for option in options):
            options.append(PermissionOption("acptree-deny", "Deny", Verdict.REJECT_ONCE))
        call = tools.card(asked.card, asked.tool_name, asked.input, self._cwd)
        call = evolve(tools.with_preview(call), subagent=self._owner(call.id))
        why = " ".join(filter(None, (asked.risk_level and f"Risk: {asked.risk_level}.", asked.reason.strip())))
        if why:
            call = evolve(call, content=(*(call.content or ()), why))
        chosen = await self._session.permit(Permission(call, tuple(options)))
        if chosen not in offered:
            return DENY
        if offered[chosen].kind != "allow_always":
            return offered[chosen].response
        self._guard.granted.add(_grant(asked))
        return once

    async def _approve_plan(self, asked: Asked) -> Json:
        choices = (Choice("approve", "Approve and start"), Choice("reject", "Keep planning"))
        fields = [Field("decision", "Decision", choices=choices)]
        if self._session.has_forms:
            fields.append(Field("feedback", "What should change?", required=False))
        plan = f"Go ahead with this plan?\n\n{asked.plan}".strip()
        answers = await self._session.fill(Form(plan, tuple(fields), _card_of_form(asked))) or {}
        if answers.get("decision") == "approve":
            return {"action": "accept", "content": {"answer": "approve"}}
        # Feedback travels in the same slot as the approval, and must not be able to pass for it.
        feedback = answers.get("feedback", "").strip()
        return {"action": "accept", "content": {"answer": f"Not approved: {feedback}"}} if feedback else DECLINE

    async def _answer_questions(self, asked: Asked) -> Json:
        questions = asked.questions or (Question(asked.prompt),)
        # The model's own questions always take an answer in the user's words; an MCP server's follow its schema.
        open_ended = self._session.has_forms and asked.tool_name == "AskUserQuestion"
        fields = tuple(each for n, question in enumerate(questions) for each in _fields(n, question, open_ended))
        if asked.server:
            message = f"{asked.server} asks: {asked.prompt}"
        else:
            message = questions[0].question if len(questions) == 1 else "ZCode has some questions."
        answers = await self._session.fill(Form(message, fields, _card_of_form(asked))) or {}
        content = {}
        for n in range(len(questions)):
            picked = answers.get(f"answer_{n}", "")
            typed = answers.get(f"other_{n}", "").strip()
            answer = ", ".join(filter(None, [*picked, typed])) if isinstance(picked, list) else typed or picked
            if answer:
                content[f"answer_{n}"] = answer
        return {"action": "accept", "content": content} if content else DECLINE


def _grant(asked: Asked) -> str:
    """Return what a lasting answer covers: the rule that ZCode proposes, and for a shell only that exact command."""
    proposed = [offer.response.get("permissionUpdates") for offer in asked.options if offer.kind == "allow_always"]
    command = asked.input.get("command") if isinstance(asked.input, dict) else None
    return json.dumps([asked.tool_name, proposed, command], sort_keys=True)


def _card_of_form(asked: Asked) -> str | None:
    """Return the card that a form belongs to. Forms are put in the thread, where a subagent's call has none."""
    return None if asked.agent_id else asked.card or None


def _option(offer: Offer) -> PermissionOption:
    name = "Allow for this thread" if offer.option_id == LASTING else offer.name or offer.option_id
    return PermissionOption(offer.option_id, name, _VERDICTS[offer.kind])


def _fields(n: int, question: Question, open_ended: bool) -> list[Field]:
    choices = tuple(
        Choice(option.value or option.label, option.label or option.value, option.description or None)
        for option in question.options
        if (option.value or option.label) not in ("", FREE_TEXT)
    )
    kind = FieldKind.MANY if choices and question.multi_select else FieldKind.TEXT
    title = question.question or question.header or "Answer"
    other = [Field(f"other_{n}", "Or in your own words", required=False)] if choices and open_ended else []
    return [Field(f"answer_{n}", title, kind, choices, required=not other), *other]
