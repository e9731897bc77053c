"""The engine's questions for a person. It repeats each under new ids until answered; the person is asked once."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio
from attrs import define, evolve, field

from acptree.protocol.events import Choice
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Request
from acptree.protocol.questions import Field, FieldKind, Form, Permission, PermissionOption, Verdict
from acptree.runtimes.interface import Host
from acptree.runtimes.zcode import tools
from acptree.runtimes.zcode.loose import dig, items, text

# A repeat can cross our answer on the wire, so answers are kept for a while.
REMEMBERED = 64
# The only option of an MCP server's question that takes free text.
FREE_TEXT = "__zcode_free_text__"

# With no reason, the model gets ZCode's own instruction to stop.
DENY = {"decision": "deny"}
DECLINE = {"action": "decline"}

_VERDICTS = {"allow_once": Verdict.ALLOW_ONCE, "allow_always": Verdict.ALLOW_ALWAYS, "deny": Verdict.REJECT_ONCE}


@define
class _Dialog:
    asked: Any
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    repeats: list[Request] = field(factory=list)


class Dialogs:
    def __init__(self, host: Host, cwd: str) -> None:
        self._host = host
        self._cwd = cwd
        self._open: dict[str, _Dialog] = {}
        self._answered: dict[str, Json] = {}

    def permission(self, request: Request) -> None:
        self._ask_once(request, self._permit, DENY)

    def user_input(self, request: Request) -> None:
        plan = dig(request.params, "schema", "interaction") == "plan_approval"
        self._ask_once(request, self._approve_plan if plan else self._answer_questions, DECLINE)

    def resolved(self, tool_id: str) -> None:
        """The engine has settled a call by itself, say by a rule that another answer saved."""
        self._withdraw(lambda asked: dig(asked, "toolCallId") == tool_id)

    def turn_ended(self) -> None:
        """The engine has stopped asking, except for subagents, which can outlive the turn."""
        self._withdraw(lambda asked: not dig(asked, "origin"))

    def _withdraw(self, chosen: Callable[[Any], bool]) -> None:
        for dialog in self._open.values():
            if chosen(dialog.asked):
                dialog.scope.cancel()

    def _ask_once(self, request: Request, ask: Callable[[Any], Awaitable[Json]], refusal: Json) -> None:
        key = f"{request.method} {text(request.params, 'requestId') or request.id}"
        if key in self._answered:
            request.respond(self._answered[key])
        elif key in self._open:
            self._open[key].repeats.append(request)
        else:
            dialog = self._open[key] = _Dialog(request.params)

            async def run() -> Json:
                answer = refusal
                try:
                    with dialog.scope:
                        answer = await ask(request.params)
                finally:
                    del self._open[key]
                    self._answered[key] = answer
                    if len(self._answered) > REMEMBERED:
                        del self._answered[next(iter(self._answered))]
                    for each in (request, *dialog.repeats):
                        each.respond(answer)
                return answer

            request.answer_with(run)

    async def _permit(self, asked: Any) -> Json:
        offered = {
            text(option, "optionId"): option
            for option in items(asked, "options")
            if text(option, "kind") in _VERDICTS and isinstance(option.get("response"), dict)
        }
        options = [
            PermissionOption(name, text(option, "name") or name, _VERDICTS[option["kind"]])
            for name, option in offered.items()
        ]
        if all(option.kind is not Verdict.REJECT_ONCE for option in options):
            options.append(PermissionOption("acptree-deny", "Deny", Verdict.REJECT_ONCE))
        call = tools.card(text(asked, "toolCallId"), text(asked, "toolName"), dig(asked, "input"), self._cwd)
        call = tools.with_preview(call)
        risk = text(asked, "riskLevel")
        if why := " ".join(filter(None, (risk and f"Risk: {risk}.", text(asked, "reason").strip()))):
            call = evolve(call, content=(*(call.content or ()), why))
        chosen = await self._host.permit(Permission(call, tuple(options)))
        return dict(offered[chosen]["response"]) if chosen in offered else DENY

    async def _approve_plan(self, asked: Any) -> Json:
        choices = (Choice("approve", "Approve and start"), Choice("reject", "Keep planning"))
        fields = [Field("decision", "Decision", choices=choices)]
        if self._host.has_forms:
            fields.append(Field("feedback", "What should change?", required=False))
        plan = f"Go ahead with this plan?\n\n{text(asked, 'input', 'plan')}".strip()
        answers = await self._host.fill(Form(plan, tuple(fields), text(asked, "toolCallId") or None)) or {}
        if answers.get("decision") == "approve":
            return {"action": "accept", "content": {"answer": "approve"}}
        # Feedback travels in the same slot as the approval, and must not be able to pass for it.
        feedback = text(answers, "feedback").strip()
        return {"action": "accept", "content": {"answer": f"Not approved: {feedback}"}} if feedback else DECLINE

    async def _answer_questions(self, asked: Any) -> Json:
        questions = items(asked, "questions") or [{"question": text(asked, "prompt")}]
        # The model's own questions always take an answer in the user's words; an MCP server's follow its schema.
        open_ended = self._host.has_forms and dig(asked, "toolName") == "AskUserQuestion"
        fields = tuple(each for n, question in enumerate(questions) for each in _fields(n, question, open_ended))
        if server := text(asked, "schema", "serverName"):
            message = f"{server} asks: {text(asked, 'prompt')}"
        else:
            message = text(questions[0], "question") if len(questions) == 1 else "ZCode has some questions."
        answers = await self._host.fill(Form(message, fields, text(asked, "toolCallId") or None)) or {}
        content = {}
        for n in range(len(questions)):
            picked, typed = answers.get(f"answer_{n}", ""), text(answers, f"other_{n}").strip()
            if answer := ", ".join(filter(None, [*picked, typed])) if isinstance(picked, list) else typed or picked:
                content[f"answer_{n}"] = answer
        return {"action": "accept", "content": content} if content else DECLINE


def _fields(n: int, question: Json, open_ended: bool) -> list[Field]:
    choices = tuple(
        Choice(value, text(option, "label") or value, text(option, "description") or None)
        for option in items(question, "options")
        if (value := text(option, "value") or text(option, "label")) not in ("", FREE_TEXT)
    )
    kind = FieldKind.MANY if choices and question.get("multiSelect") else FieldKind.TEXT
    title = text(question, "question") or text(question, "header") or "Answer"
    other = [Field(f"other_{n}", "Or in your own words", required=False)] if choices and open_ended else []
    return [Field(f"answer_{n}", title, kind, choices, required=not other), *other]
