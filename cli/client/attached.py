"""`acptree threads attach`: following a thread as its guest, with the keyboard for prompts and answers."""

import io
import signal
import sys

import trio

from acptree.cli.client.answers import TypedAnswer
from acptree.cli.client.links import as_guest
from acptree.cli.client.terminal import HOLDER_ENDED, Terminal, View
from acptree.cli.client.turn_printer import TextConsole
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.jsonrpc.framing import Json


class Attached(View):
    """The view of `threads attach`. A typed line answers the open question if there is one, or else is a prompt."""

    takes_output = True

    def __init__(self, console: TextConsole) -> None:
        self._console = console
        self._console.explains_failures = True
        self._answer: TypedAnswer | None = None
        self._state = ""
        self._caught_up = trio.Event()
        self._leaving = console.until_reader_leaves()

    async def follow(self, row: Json) -> None:
        async with as_guest(row, self) as terminal:
            with self._leaving, trio.open_signal_receiver(signal.SIGINT) as interrupts:
                async with trio.open_nursery() as nursery:

                    async def cancel_turns() -> None:
                        async for _ in interrupts:
                            if not self._caught_up.is_set():
                                self._leaving.cancel()
                            elif not await terminal.stop():
                                self._console.remark("No turn is under way. Ctrl-D leaves.")

                    nursery.start_soon(cancel_turns)
                    terminal.is_listening = True
                    await terminal.open(row["project"], row["id"], with_history=True)
                    nursery.start_soon(self._read_lines, terminal)
                    await terminal.peer.ended.wait()
                    raise Failure("disconnected", HOLDER_ENDED)

    async def room(self) -> None:
        await self._console.output.room()

    def update(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "user_message_chunk", "content": {"text": text}}:
                self._console.remark(f"you: {text}")
            case _:
                self._console.update(update)

    def state(self, state: str, questions: list[Json]) -> None:
        if state != self._state:
            self._console.remark(f"[{state}]")
        if not questions:
            self._answer = None
        elif not self._answer or self._answer.question_id != questions[0]["id"]:
            self._answer = TypedAnswer(questions[0], self._console.remark)
        self._state = state
        self._caught_up.set()

    def closed(self, reason: str) -> None:
        self._console.remark(f"The thread has ended: {reason}.")
        self._leaving.cancel()

    async def _read_lines(self, terminal: Terminal) -> None:
        await self._caught_up.wait()
        # Unbuffered, since Python cannot exit while a thread waits in a buffered read.
        with io.FileIO(0, closefd=False) as typed:
            while raw := await trio.to_thread.run_sync(typed.readline, abandon_on_cancel=True):
                try:
                    await self._take(terminal, raw.decode(sys.stdin.encoding, errors="replace").rstrip("\r\n"))
                except RpcError as error:
                    self._console.remark(f"! {error}")
        self._leaving.cancel()

    async def _take(self, terminal: Terminal, line: str) -> None:
        answer = self._answer
        if answer is None:
            if line.strip():
                await terminal.queue(line)
        elif answer.take(line):
            self._answer = None
            await terminal.answer(answer.question_id, answer.value)
