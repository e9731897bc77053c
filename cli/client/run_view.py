"""The view of `acptree run`: it prints the turn, and puts what the gate leaves open to a person."""

import io
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import attrs
import trio

from acptree.actors.delegation.progress import details
from acptree.cli.client.answers import TypedAnswer, where_to_answer
from acptree.cli.client.run_options import Result
from acptree.cli.client.terminal import Terminal, View
from acptree.cli.client.turn_printer import TextConsole
from acptree.protocol import events as ev
from acptree.protocol.acp import parse
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Approval, Permission, Verdict

if sys.platform != "win32":
    import termios

NO_TERMINAL = "there is no terminal to ask on"


class Notices(View):
    """The view of a run that detaches. It prints the warnings that come before it has left."""

    def __init__(self, console: TextConsole) -> None:
        self._console = console

    def update(self, update: Json) -> None:
        for event in parse.Parser().parse(update).meaning:
            if isinstance(event, ev.Notice) and event.severity is not ev.Severity.INFO:
                self._console.warn(event.text)


class RunView(View):
    """The view of a run that waits for its turn."""

    terminal: Terminal

    def __init__(self, console: TextConsole, result: Result, approval: Approval, *, is_guest: bool) -> None:
        self._approval = approval
        self._console = console
        self._result = result
        self._is_guest = is_guest
        self._told_of: set[str] = set()  # the ids of the questions that are for somebody else
        self._answering: dict[str, trio.CancelScope] = {}  # by the id of a question
        self._one_at_a_time = trio.Lock()

    def opened(self, thread_id: str) -> None:
        self._console.opened(thread_id)
        # A guest shows its own turn alone, and a thread's owner also the notices of the engine's start.
        self.terminal.is_listening = not self._is_guest

    def update(self, update: Json) -> None:
        self._console.update(update)

    async def room(self) -> None:
        await self._console.output.room()

    def decided(self, request: Json, option_id: str | None) -> None:
        question = self._whole(request)
        is_allowed = option_id is not None and option_id == question.yes
        why = "--approve is none" if self._approval is Approval.NONE else "it needs a typed answer"
        self._report(question, request, option_id, asked=False, why=None if is_allowed else why)

    async def permit(self, request: Json) -> str | None:
        question = self._whole(request)
        async with self._one_at_a_time:
            with _keyboard() as keyboard:
                if keyboard is None:
                    self._report(question, request, question.no, asked=False, why=NO_TERMINAL)
                    return question.no
                _show(self._console, question.tool, [option.name for option in question.options])
                typed = (await _read_line(keyboard)).strip().lower()
        chosen = _chosen(question, typed)
        self._report(question, request, chosen, asked=True, why=None)
        return chosen

    def state(self, state: str, questions: list[Json]) -> None:
        """Answer the questions of the run's own turn, unless the thread has an editor whose user is asked."""
        open_ids = {each["id"] for each in questions}
        for question_id, answering in self._answering.items():
            if question_id not in open_ids:
                answering.cancel()
        for listed in questions:
            if listed["isYours"] and listed["id"] not in self._answering:
                self._answering[listed["id"]] = trio.CancelScope()
                self.terminal.beside(partial(self._answer, listed))
            elif not listed["isYours"] and listed["id"] not in self._told_of:
                self._told_of.add(listed["id"])
                self._console.remark(where_to_answer(listed, self.terminal.thread_id))

    async def _answer(self, listed: Json) -> None:
        with self._answering[listed["id"]]:
            is_form = listed["method"] != "session/request_permission"
            answer = await self._fill(listed) if is_form else await self.permit(listed["params"])
            await self.terminal.answer(listed["id"], answer)

    async def _fill(self, listed: Json) -> Any:
        """Return the answers that a person types to a form, or None to dismiss it."""
        async with self._one_at_a_time:
            with _keyboard() as keyboard:
                if keyboard:
                    answer = TypedAnswer(listed, self._console.remark)
                    while line := await _read_line(keyboard):
                        if answer.take(line):
                            return answer.value
                    return None
        request = {"toolCall": {"toolCallId": listed["id"], "title": listed["params"].get("message")}, "options": []}
        self._report(self._whole(request), request, None, asked=False, why=NO_TERMINAL)
        return None

    def _whole(self, request: Json) -> Permission:
        question = parse.permission(request)
        return attrs.evolve(question, tool=self._console.whole(question.tool))

    def _report(self, question: Permission, request: Json, chosen: str | None, *, asked: bool, why: str | None) -> None:
        if why and not self.terminal.is_turn_over:
            self._result.refused = True
        self._console.decided(question.tool, request["toolCall"], chosen, asked=asked, why=why)


def _chosen(question: Permission, typed: str) -> str | None:
    once = question.ids_of(Verdict.ALLOW_ONCE)
    if typed.isdecimal() and 1 <= int(typed) <= len(question.options):
        return question.options[int(typed) - 1].id
    if typed in ("y", "yes") and once:
        return once[0]
    return question.no


@contextmanager
def _keyboard() -> Iterator[io.FileIO | None]:
    """Open the terminal itself, which works also when input is piped. Gives None if there is no terminal."""
    try:
        keyboard = io.FileIO("CONIN$" if sys.platform == "win32" else "/dev/tty") if sys.stderr.isatty() else None
    except OSError:
        keyboard = None
    with keyboard or nullcontext():
        if keyboard and sys.platform != "win32":
            termios.tcflush(keyboard, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
        yield keyboard


async def _read_line(keyboard: io.FileIO) -> str:
    # macOS's kqueue refuses a terminal. In short waits, so that a withdrawn question takes no later answer.
    while sys.platform != "win32" and not await trio.to_thread.run_sync(_has_input, keyboard.fileno()):
        pass
    line = await trio.to_thread.run_sync(keyboard.read, 1024, abandon_on_cancel=True)
    return line.decode(errors="replace")


def _show(console: TextConsole, call: ev.ToolCall, options: list[str]) -> None:
    console.remark(f"? {call.title or 'a tool call'}")
    for detail in details(call):
        console.remark(detail)
    for number, name in enumerate(options, 1):
        console.remark(f"  {number}. {name}")
    console.output.write_error("Choose a number (Enter refuses): ")


def _has_input(keyboard: int) -> bool:
    return bool(select.select([keyboard], [], [], 0.1)[0])
