"""The commands of `acptree threads` that act on a thread. Each is its guest for a moment, and raises an RpcError."""

import math

import trio

from acptree.actors.durable.listing import live_threads
from acptree.cli.client.answers import lines_of, plain_answer, read_question, where_to_answer
from acptree.cli.client.attached import Attached
from acptree.cli.client.links import NOT_DURABLE, as_guest
from acptree.cli.client.terminal import Terminal, View
from acptree.cli.client.turn_printer import TextConsole
from acptree.protocol.jsonrpc.errors import NOT_FOUND, Failure, RpcError, as_failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import printable


def steer(verb: str, row: Json, prompt: str, *, wait: bool) -> None:
    console = TextConsole()
    deadline = -math.inf  # After Ctrl-C, a reader that does not read is not waited for.
    try:
        trio.run(_steer, verb, row, prompt, wait, console)
        deadline = math.inf
    except* RpcError:
        deadline = math.inf
        raise
    finally:
        console.end_line()
        console.output.drain(deadline)
    if console.output.error:
        raise as_failure(console.output.error)


async def _steer(verb: str, row: Json, prompt: str, wait: bool, console: TextConsole) -> None:
    if row["state"] == "stored":
        words = f"Thread {row['id']} is not open. `acptree run ENGINE PROMPT --session {row['id']}` continues it."
        if verb != "attach":
            raise Failure("notFound", words)
        console.remark(words)
        return
    match verb:
        case "attach":
            await Attached(console).follow(row)
        case "send" if wait:
            await _send(row, prompt, console)
        case "close":
            await _close_and_say(row)
        case _:
            async with as_guest(row, View()) as terminal:
                if verb == "send":
                    await terminal.queue(prompt)
                    if not row["durable"]:
                        console.warn(NOT_DURABLE)
                elif verb == "cancel":
                    print("Cancelled." if await terminal.stop() else "No turn was under way.")
                else:
                    await _answer(terminal, yes=verb == "allow")


class _Sent(View):
    """The view of `threads send`, which prints its own turn and says where a question can be answered."""

    def __init__(self, console: TextConsole, thread_id: str) -> None:
        self._console = console
        self._thread_id = thread_id

    def update(self, update: Json) -> None:
        self._console.update(update)

    def state(self, state: str, questions: list[Json]) -> None:
        if questions:
            self._console.remark(where_to_answer(questions[0], self._thread_id))

    async def room(self) -> None:
        await self._console.output.room()


async def _send(row: Json, prompt: str, console: TextConsole) -> None:
    async with as_guest(row, _Sent(console, row["id"])) as terminal:
        await terminal.open(row["project"], row["id"])
        try:
            stop_reason = (await terminal.prompt(prompt))["stopReason"]
        except (KeyboardInterrupt, trio.Cancelled):
            if terminal.is_listening:
                console.remark(f"The turn goes on. To stop it, run `acptree threads cancel {row['id']}`.")
            raise
    if stop_reason != "end_turn":
        raise Failure("stopped", f"The turn ended with {stop_reason}.")


async def _answer(terminal: Terminal, *, yes: bool) -> None:
    questions = await terminal.questions()
    if not questions:
        raise Failure("question", f"Thread {terminal.thread_id} is not waiting for an answer.")
    question = read_question(questions[0])
    print(printable("\n".join(lines_of(question))), flush=True)
    await terminal.answer(questions[0]["id"], plain_answer(question, yes=yes))
    print("Allowed once." if yes else "Rejected.")


async def close(row: Json) -> None:
    async with as_guest(row, View()) as terminal:
        await terminal.call("session/close")


async def _close_and_say(row: Json) -> None:
    await close(row)
    print(f"Closed {printable(row['id'])}.")


async def close_all() -> None:
    failures = []

    async def close_one(row: Json) -> None:
        try:
            await _close_and_say(row)
        except RpcError as error:
            if error.code != NOT_FOUND:
                failures.append(error)

    async with trio.open_nursery() as nursery:
        for row in await live_threads():
            nursery.start_soon(close_one, row)
    if failures:
        raise failures[0]
