"""A run whose thread is open in an editor's adapter or in the host, or is to be left in the host."""

import math

import trio

from acptree.actors.durable.client import LiveThread, by_prefix, live_threads, reach
from acptree.actors.session.features.limits import TIME
from acptree.cli.client.order import Order, Result
from acptree.cli.client.turn_printer import Approver, TextConsole
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Permission, PermissionOption, Verdict


async def live(prefix: str) -> Json | None:
    return by_prefix(await live_threads(), prefix)


async def join(row: Json, order: Order, console: TextConsole, approver: Approver, result: Result) -> None:
    """Queue the prompt there and, unless the run detaches, follow its turn."""
    async with reach(row) as thread:
        if order.detach:
            await thread.queue(order.prompt)
            return
        console.opened(thread.id)
        try:
            await _follow(thread, order, console, approver, result)
        finally:
            if console.cost is not None:
                result.cost = round(max(0, console.cost - (row["cost"] or 0)), 6)


async def _follow(thread: LiveThread, order: Order, console: TextConsole, approver: Approver, result: Result) -> None:
    began, asked = False, set[str]()
    # Where an editor has the thread, its user is the one to ask.
    answers = order.approve or not thread.row["editors"]

    def on_update(update: Json) -> None:
        nonlocal began
        began = True
        console.update(update)

    def on_question(question: Json) -> None:
        # One that comes before our turn belongs to somebody else's.
        if began and answers and question["id"] not in asked:
            asked.add(question["id"])
            tasks.start_soon(_answer, thread, question, approver)

    async with trio.open_nursery() as tasks:
        tasks.cancel_scope.relative_deadline = order.seconds or math.inf
        try:
            result.stop_reason = await thread.turn(order.prompt, on_update, on_question)
        except RpcError as error:
            result.error = error
        tasks.cancel_scope.cancel()
        return
    result.error = Failure(TIME, f"The turn was stopped at its limit of {order.seconds:g} s (--max-time).")


async def _answer(thread: LiveThread, question: Json, approver: Approver) -> None:
    options = (
        PermissionOption(each["id"], each["name"], Verdict(each["kind"])) for each in question.get("options", ())
    )
    card = ev.ToolCall(question["id"], title=question["title"], content=tuple(question["details"]))
    chosen = await approver.decide(Permission(card, tuple(options)), {"toolCallId": card.id, "title": card.title})
    try:
        await thread.call("answer", question=question["id"], answer=chosen)
    except RpcError:
        return  # Somebody else has answered it.
