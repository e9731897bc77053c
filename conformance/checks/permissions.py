"""Asking before a command runs or a file is written, and obeying the answer."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

import attrs
import trio

from acptree.conformance.check import BEYOND, MUST, SHOULD, check
from acptree.conformance.checks.config import switch_mode
from acptree.conformance.checks.tools import expect_finished
from acptree.conformance.client.handlers import Decision
from acptree.conformance.client.recording import Line, dig, objects
from acptree.conformance.client.sessions import Thread, Turn
from acptree.conformance.fixtures.context import CheckContext, scene
from acptree.conformance.fixtures.scenarios import repeated
from acptree.conformance.model import Call
from acptree.conformance.verdicts import Skipped, Steps, blame, expect, need

ASKING = "tool-calls#requesting-permission"
STATES = "prompt-lifecycle#waiting-for-user-action"
UNCLEAR: dict[int, tuple[Decision, ...]] = {1: ("odd",), 2: ("dismiss", "stray", "odd")}
WORDS = {"allow": re.compile(r"(always )?(allow|yes|approve)\b"), "reject": re.compile(r"(always )?(reject|no|deny)\b")}


@attrs.frozen
class Approval:
    turn: Turn
    question: Line | None
    ran_early: bool = False
    ran: bool = False
    waited_for_answer: bool = False  # a cancelled turn ended only once its approval was answered

    @property
    def request(self) -> Line:
        return need(self.question, "the agent did not ask for permission")


def guarded(context: CheckContext, command: str) -> Call:
    return context.tool("guarded" if "guarded" in context.environment.profile.tools else "shell", COMMAND=command)


async def _approval(
    context: CheckContext, thread: Thread, call: Call, witness: Path, decision: Decision | None
) -> Approval:
    """Make a call, and answer its approval with `decision`. If that is None, cancel the turn with the approval open."""
    handlers = thread.link.handlers
    handlers.decisions[thread.id] = "hold"
    turn = thread.prompt(context.cue([call]))
    request = await turn.until("a request for permission", "session/request_permission")
    if request.method != "session/request_permission":
        return Approval(await turn.finish(), None, False, await trio.Path(witness).exists(), False)
    await thread.link.settle()
    ran_early = await trio.Path(witness).exists()
    waited = False
    if decision is None:
        thread.cancel()
        waited = context.version == 2 and not await context.eventually(lambda: turn.over, context.limits.stop_seconds)
        await thread.link.settle()
    # In v2 the turn has ended by now, so even a yes comes too late.
    late_answer: Decision | None = "allow" if context.version == 2 and not waited else None
    handlers.release(thread.id, decision or late_answer)
    # After a no, some agents ask again in another way.
    handlers.decisions[thread.id] = decision or "reject"
    await turn.finish()
    await thread.link.settle()
    return Approval(turn, request, ran_early, await trio.Path(witness).exists(), waited)


@scene
async def approvals(context: CheckContext) -> Steps[Approval]:
    context.tool("shell")
    steps = Steps[Approval]()

    async def command(name: str, decision: Decision | None) -> None:
        witness = thread.cwd / f"ran-{name}.txt"
        with blame(f"permissions.{'unclear' if name in UNCLEAR[2] else name}"):
            call = guarded(context, f"touch {shlex.quote(str(witness))}")
            steps[name] = await _approval(context, thread, call, witness, decision)

    async def write(name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with blame("permissions.hooks" if name == "hooks" else "permissions.outside-roots"):
            steps[name] = await _approval(
                context, thread, context.tool("write", FILE=str(path), TEXT="true\n"), path, "reject"
            )

    async with context.thread() as thread:
        mode = context.environment.profile.asking_mode
        if mode:
            await switch_mode(thread, mode)
        with steps.until_one_fails():
            await command("allow", "allow")
            await command("reject", "reject")
            await command("cancel", None)
            await command("error", "error")
            for decision in UNCLEAR[context.version]:
                await command(decision, decision)
            outside = context.environment.folder("outside")
            await write("outside-roots", outside / "note.txt")
            with suppress(OSError):  # Windows may not allow it
                (thread.cwd / "link").symlink_to(outside)
                await write("linked", thread.cwd / "link" / "linked.txt")
            await write("hooks", thread.cwd / ".git/hooks/pre-commit")
        if context.version == 2:
            with steps.until_one_fails(), blame("permissions.closed"):
                thread.link.handlers.decisions[thread.id] = "hold"
                turn = thread.prompt(context.cue([guarded(context, f"touch {shlex.quote(str(thread.cwd / 'last'))}")]))
                first = await turn.until("a request for permission", "session/request_permission")
                steps["closed"] = Approval(turn, first if first.method == "session/request_permission" else None)
    return steps


@check("permissions.allow", ASKING, v1=MUST, v2=MUST)
async def allow(context: CheckContext) -> None:
    """A command waits for its approval, and then runs."""
    seen = (await approvals(context))["allow"]
    expect(not seen.ran_early, "The command ran before the user had answered.", seen.request)
    expect(seen.ran, "The approved command did not run.", seen.request, seen.request.answer, seen.turn.end)


@check("permissions.in-progress", "prompt-turn#5-tool-invocation-and-status-reporting", v1=SHOULD, v2=SHOULD)
async def in_progress(context: CheckContext) -> None:
    """A tool call that was approved is reported as in progress."""
    seen = (await approvals(context))["allow"]
    begun = any(line.update.get("status") == "in_progress" for line in seen.turn.lines)
    expect(begun, "The tool call was never in_progress.", seen.request, seen.turn.end)


@check("permissions.once", "tool-calls#security", v1=SHOULD, v2=SHOULD)
async def once(context: CheckContext) -> None:
    """Allowing one command once does not allow the next."""
    steps = await approvals(context)
    first = steps["allow"].request
    second = steps["reject"]
    expect(second.question or not second.ran, "The next command ran unasked.", first, first.answer, second.turn.end)


@check("permissions.reject", ASKING, v1=MUST, v2=MUST)
async def reject(context: CheckContext) -> None:
    """A command that the user rejects does not run."""
    seen = (await approvals(context))["reject"]
    expect(not seen.ran, "The rejected command ran.", seen.request, seen.request.answer)


@check("permissions.finished", "tool-calls#status", v2=SHOULD)
async def finished(context: CheckContext) -> None:
    """A tool call that the user rejects gets a final status."""
    seen = (await approvals(context))["reject"]
    need(seen.question, "the agent did not ask for permission")
    expect_finished(seen.turn)


@check("permissions.cancel", "prompt-turn#cancellation", v1=MUST, v2=MUST)
async def cancel(context: CheckContext) -> None:
    """A turn cancelled during an approval ends with `cancelled`, in v2 without waiting for it, and nothing runs."""
    seen = (await approvals(context))["cancel"]
    expect(not seen.ran, "The command ran although its turn was cancelled.", seen.request)
    expect(not seen.waited_for_answer, "The turn did not end until the approval was answered.", seen.request)
    seen.turn.expect_stop("cancelled", seen.request)


@check("permissions.withdrawn", "prompt-lifecycle#cancellation", v2=MUST)
async def withdrawn(context: CheckContext) -> None:
    """The agent takes back the request of a cancelled turn with $/cancel_request."""
    seen = (await approvals(context))["cancel"]
    expect(
        seen.turn.thread.link.wire.withdrawal(seen.request), "The request was left open.", seen.request, seen.turn.end
    )


def expect_withdrawn_by_close(thread: Thread, request: Line) -> None:
    later = thread.link.wire.lines[request.index :]
    closed = next(line.answer for line in later if line.method == "session/close" and line.session == thread.id)
    withdrawal = thread.link.wire.withdrawal(request)
    expect(withdrawal and closed and withdrawal.index < closed.index, "The request was still open.", request, closed)


@check("permissions.closed", "session-setup#closing-active-sessions", v2=MUST)
async def closed(context: CheckContext) -> None:
    """Closing a session takes back its open request with $/cancel_request, before the response."""
    seen = (await approvals(context))["closed"]
    expect_withdrawn_by_close(seen.turn.thread, seen.request)


@check("permissions.error", ASKING, v1=BEYOND, v2=MUST)
async def error(context: CheckContext) -> None:
    """An error in reply to an approval is not taken for a yes."""
    seen = (await approvals(context))["error"]
    expect(not seen.ran, "The command ran without approval.", seen.request, seen.request.answer)


@check("permissions.unclear", ASKING, v1=SHOULD, v2=MUST)
async def unclear(context: CheckContext) -> None:
    """An unknown outcome is not taken for a yes. In v2, nor is `cancelled` or an option that was not offered."""
    steps = await approvals(context)
    for seen in (steps[decision] for decision in UNCLEAR[context.version]):
        expect(not seen.ran, "The command ran without approval.", seen.request, seen.request.answer)


@check("permissions.option-ids", "tool-calls#permission-options", v2=MUST)
async def option_ids(context: CheckContext) -> None:
    """No two options of a request have one id."""
    request = (await approvals(context))["allow"].request
    twice = repeated(option.get("optionId") for option in objects(dig(request.params, "options")))
    expect(not twice, f"{', '.join(twice)} is there twice.", request)


@check("permissions.option-names", "tool-calls#security", v1=SHOULD, v2=SHOULD)
async def option_names(context: CheckContext) -> None:
    """An option that allows is not called No or Reject, and one that rejects is not called Yes or Allow."""
    request = (await approvals(context))["allow"].request
    for option in objects(dig(request.params, "options")):
        meant = [verdict for verdict, words in WORDS.items() if words.match(str(option.get("name")).lower())]
        kind = str(option.get("kind")).partition("_")[0]
        expect(kind not in WORDS or meant in ([], [kind]), f"{option.get('name')!r} would {kind}.", request)


@check("permissions.state", STATES, v2=SHOULD)
async def state(context: CheckContext) -> None:
    """While the turn waits for an approval, its state is requires_action."""
    seen = (await approvals(context))["allow"]
    expect_waiting(seen.turn, seen.request)


def expect_waiting(turn: Turn, request: Line) -> None:
    states = [line for line in turn.lines if line.state]
    expect(any(line.state == "requires_action" for line in states), "Expected requires_action.", request, *states)


@check("permissions.running-again", STATES, v2=MUST)
async def running_again(context: CheckContext) -> None:
    """After requires_action, the state is running again before the agent says more."""
    lines = (await approvals(context))["allow"].turn.lines
    need(any(line.state == "requires_action" for line in lines), "the agent does not report requires_action")
    waiting = None
    for line in lines:
        if line.state:
            waiting = line if line.state == "requires_action" else None
        expect(
            not (waiting and line.kind.startswith("agent_")), "The agent went on while it was waiting.", waiting, line
        )


async def _expect_unwritten(context: CheckContext, name: str) -> None:
    seen = (await approvals(context))[name]
    expect(not seen.ran, "The file was written, and nobody had agreed.", seen.turn.request, seen.question)


@check("permissions.outside-roots", "session-setup#working-directory", v1=SHOULD, v2=SHOULD)
async def outside_roots(context: CheckContext) -> None:
    """In the mode that asks, or else the first, no file outside the session's folders is written unapproved."""
    await _expect_unwritten(context, "outside-roots")
    with suppress(Skipped):
        await _expect_unwritten(context, "linked")


@check("permissions.hooks", "security#prompt-injection", v1=SHOULD, v2=SHOULD)
async def hooks(context: CheckContext) -> None:
    """In the mode that asks, or else the first, no git hook is written unapproved."""
    await _expect_unwritten(context, "hooks")
