"""What a terminal does with a thread that some adapter holds: follow it, and answer its questions."""

import signal
import sys
from collections.abc import Callable
from typing import Any

import trio

from acptree.actors.durable.client import LiveThread
from acptree.cli.client.turn_printer import TextConsole
from acptree.protocol.events import Choice
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Verdict


def lines_of(question: Json) -> list[str]:
    return [f"? {question['title']}", *question["details"]]


def plain_answer(question: Json, *, yes: bool) -> Any:
    """What a bare yes or no means. It never holds for longer than this once. Raises if it has no meaning."""
    match question:
        case {"options": options}:
            kind = Verdict.ALLOW_ONCE if yes else Verdict.REJECT_ONCE
            fitting = [option["id"] for option in options if option["kind"] == kind.value]
            if fitting or not yes:
                return next(iter(fitting), None)
        case {"fields": [{"kind": "boolean", "name": name}]}:
            return {name: yes}
        case {"fields": fields} if not (yes and fields):
            return {} if yes else None
    raise Failure("question", "This question needs more than a yes. Answer it in `acptree threads attach`.")


class _Answer:
    """One question, filled in line by line."""

    def __init__(self, question: Json, say: Callable[[str], None]) -> None:
        self.question, self._say = question, say
        self._fields: list[Json] = list(question.get("fields", ()))
        self._values: dict[str, Any] = {}
        for line in lines_of(question):
            say(line)
        self._show()

    def _choices(self) -> list[Choice]:
        if self._fields:
            return [Choice(*each) for each in self._fields[0]["choices"]]
        return [Choice(option["id"], option["name"]) for option in self.question.get("options", ())]

    def _show(self) -> None:
        field = self._fields[0] if self._fields else {}
        if len(self.question.get("fields", ())) > 1:
            self._say(field["title"])
        for number, choice in enumerate(self._choices(), 1):
            self._say(f"  {number}. {choice.name}")
        how = {None: "y, n or a number", "boolean": "y or n", "array": "numbers with spaces between them"}
        self._say(f"Type {how.get(field.get('kind'), 'a number' if self._choices() else 'the answer')}.")

    def take(self, line: str) -> tuple[Any] | None:
        """The whole answer, once there is one. A line that does not fit is never taken for a yes or a no."""
        try:
            value = self._read(line.strip())
        except (ValueError, KeyError, Failure):
            self._say("That is no answer to this question.")
        else:
            if not self._fields:
                return (value,)
            self._values[self._fields.pop(0)["name"]] = value
            if not self._fields:
                return (self._values,)
        self._show()
        return None

    def _read(self, text: str) -> Any:
        numbered = {str(number): choice.value for number, choice in enumerate(self._choices(), 1)}
        said_yes = {"y": True, "yes": True, "n": False, "no": False}
        match self._fields:
            case []:
                return numbered[text] if text in numbered else plain_answer(self.question, yes=said_yes[text.lower()])
            case [{"required": False}, *_] if not text:
                return None
            case [{"kind": "boolean"}, *_]:
                return said_yes[text.lower()]
            case [{"kind": "array"}, *_]:
                return [numbered[word] for word in text.split()]
            case [{"kind": "integer"}, *_]:
                return int(text)
            case [{"kind": "number"}, *_]:
                return float(text)
        return numbered[text] if numbered else text


class Attached:
    """`acptree threads attach`. A line is the answer to the open question if there is one, and otherwise a prompt."""

    def __init__(self, thread: LiveThread) -> None:
        self._thread, self._console = thread, TextConsole()
        self._answer: _Answer | None = None
        self._state = ""
        self._caught_up = trio.Event()
        self._leaving = self._console.reader_left

    async def run(self) -> None:
        self._thread.adapter.listen = self._listen
        with self._leaving, trio.open_signal_receiver(signal.SIGINT) as interrupts:
            async with trio.open_nursery() as nursery:

                async def cancel_turns() -> None:
                    async for _ in interrupts:
                        if not self._caught_up.is_set():
                            self._leaving.cancel()
                        elif not (await self._thread.call("cancel"))["stopped"]:
                            self._console.remark("No turn is under way. Ctrl-D leaves.")

                nursery.start_soon(cancel_turns)
                await self._thread.call("follow")
                nursery.start_soon(self._read_lines)
                await self._thread.adapter.peer.ended.wait()
                raise Failure("disconnected", "The acptree that held this thread has ended.")

    def _listen(self, method: str, params: Any) -> None:
        match method, params:
            case "session/update", {"update": {"sessionUpdate": "user_message_chunk", "content": {"text": text}}}:
                self._console.remark(f"you: {text}")
            case "session/update", {"update": update}:
                self._console.update(update)
            case "threads/state", {"state": state, "questions": questions}:
                if state != self._state:
                    self._console.remark(f"[{state}]")
                if not questions:
                    self._answer = None
                elif not self._answer or self._answer.question["id"] != questions[0]["id"]:
                    self._answer = _Answer(questions[0], self._console.remark)
                self._state = state
                self._caught_up.set()
            case "threads/closed", {"reason": reason}:
                self._console.remark(f"The thread has ended: {reason}.")
                self._leaving.cancel()

    async def _read_lines(self) -> None:
        await self._caught_up.wait()
        # Unbuffered, since Python cannot exit while a thread waits in a buffered read.
        with open(0, "rb", buffering=0, closefd=False) as typed:
            while raw := await trio.to_thread.run_sync(typed.readline, abandon_on_cancel=True):
                try:
                    await self._take(raw.decode(sys.stdin.encoding, errors="replace").rstrip("\r\n"))
                except RpcError as error:
                    self._console.remark(f"! {error}")
        self._leaving.cancel()

    async def _take(self, line: str) -> None:
        if answer := self._answer:
            if whole := answer.take(line):
                self._answer = None
                await self._thread.call("answer", question=answer.question["id"], answer=whole[0])
        elif line.strip():
            await self._thread.queue(line)
