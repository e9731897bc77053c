"""The view of `acptree run`: it prints the turn, and puts what the gate leaves open to a person."""

import select
import sys
from functools import partial

import attrs
import trio

from acptree.actors.delegation.progress import details
from acptree.cli.client.run_options import Result
from acptree.cli.client.terminal import Terminal, View
from acptree.cli.client.turn_printer import TextConsole
from acptree.protocol import events as ev
from acptree.protocol.acp import parse
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Permission, Verdict


class RunView(View):
    """The view of a run that waits for its turn."""

    terminal: Terminal

    def __init__(self, console: TextConsole, result: Result, *, is_guest: bool, has_editor: bool = False) -> None:
        self._console = console
        self._result = result
        self._is_guest = is_guest
        self._has_editor = has_editor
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
        why = None if is_allowed else "--approve is none"
        self._report(question, request, option_id, asked=False, why=why)

    async def permit(self, request: Json) -> str | None:
        question = self._whole(request)
        async with self._one_at_a_time:
            typed = await _ask(self._console, question) if sys.stderr.isatty() else None
        if typed is None:
            self._report(question, request, question.no, asked=False, why="there is no terminal to ask on")
            return question.no
        chosen = _chosen(question, typed)
        self._report(question, request, chosen, asked=True, why=None)
        return chosen

    def state(self, state: str, questions: list[Json]) -> None:
        """Answer in the controller's place if the thread has none. Where it has an editor, that one's user is asked."""
        open_ids = {each["id"] for each in questions}
        for question_id, answering in self._answering.items():
            if question_id not in open_ids:
                answering.cancel()
        # One that comes before our turn belongs to somebody else's.
        if self._has_editor or not self.terminal.in_own_turn:
            return
        for listed in questions:
            if listed["id"] not in self._answering:
                self._answering[listed["id"]] = trio.CancelScope()
                self.terminal.beside(partial(self._answer, listed))

    async def _answer(self, listed: Json) -> None:
        request = listed["params"]
        if listed["method"] != "session/request_permission":
            # A run cannot fill a form in, so it offers only to dismiss one.
            request = {"toolCall": {"toolCallId": listed["id"], "title": request.get("message")}, "options": []}
        with self._answering[listed["id"]]:
            await self.terminal.answer(listed["id"], await self.permit(request))

    def _whole(self, request: Json) -> Permission:
        question = parse.permission(request)
        return attrs.evolve(question, tool=self._console.whole(question.tool))

    def _report(self, question: Permission, request: Json, chosen: str | None, *, asked: bool, why: str | None) -> None:
        if why:
            self._result.refused = True
        self._console.decided(question.tool, request["toolCall"], chosen, asked=asked, why=why)


def _chosen(question: Permission, typed: str) -> str | None:
    once = question.ids_of(Verdict.ALLOW_ONCE)
    if typed.isdecimal() and 1 <= int(typed) <= len(question.options):
        return question.options[int(typed) - 1].id
    if typed in ("y", "yes") and once:
        return once[0]
    return question.no


async def _ask(console: TextConsole, question: Permission) -> str | None:
    """Ask on the terminal itself, which works also when input is piped. None if there is no terminal."""
    try:
        keyboard = await trio.open_file("CONIN$" if sys.platform == "win32" else "/dev/tty", "rb", buffering=0)
    except OSError:
        return None
    _show(console, question.tool, [option.name for option in question.options])
    with keyboard.wrapped:
        # macOS's kqueue refuses a terminal. In short waits, so that a withdrawn question takes no later answer.
        while sys.platform != "win32" and not await trio.to_thread.run_sync(_has_input, keyboard.fileno()):
            pass
        line = await trio.to_thread.run_sync(keyboard.wrapped.read, 1024, abandon_on_cancel=True)
    return line.decode(errors="replace").strip().lower()


def _show(console: TextConsole, call: ev.ToolCall, options: list[str]) -> None:
    console.remark(f"? {call.title or 'a tool call'}")
    for detail in details(call):
        console.remark(detail)
    for number, name in enumerate(options, 1):
        console.remark(f"  {number}. {name}")
    console.output.write_error("Choose a number (Enter refuses): ")


def _has_input(keyboard: int) -> bool:
    return bool(select.select([keyboard], [], [], 0.1)[0])
