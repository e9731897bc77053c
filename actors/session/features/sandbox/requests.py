"""The adapter's end of `ask.py`: a model's request for a path, or for one command outside the sandbox."""

import json
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio
from attrs import frozen

from acptree.actors.session.features.permissions.thread_rules import ThreadRules
from acptree.actors.session.features.sandbox.grants import Answer, Grants
from acptree.actors.session.thread import Thread
from acptree.project.rules.rule import Rule
from acptree.protocol import events as ev
from acptree.protocol.calls import Call
from acptree.protocol.jsonrpc.errors import Failure, RpcError
from acptree.protocol.text import fenced, is_path, printable
from acptree.protocol.transport.lines import Lines
from acptree.runtimes.acp.local_services import LocalServices
from acptree.runtimes.interface.gate import NOT_ALLOWED
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.spawn import Launch

USAGE = "Give `write PATH`, `read PATH`, or `outside 'COMMAND'` with the whole command as one argument.\n"
REFUSED = f"{NOT_ALLOWED}\n"
OUTSIDE = "Run this command outside the sandbox?\n{}\nIt runs in {}, with all your files, keys and network."
ALTERED = "[The output is not exact: {}. To keep all of it, redirect it inside the command.]\n"
MISSING = (
    "Allowed, but {} does not exist, and a command cannot make it unless it can write the folder above. "
    "Make a file with your file tool, or ask for a folder with a slash at the end of its path.\n"
)
ANOTHER_FILE = "Outside the sandbox {} is another file than yours, so nothing was asked or run. Yours is {} there.\n"
_SCRATCH_PATH = re.compile(r"(?<![\w./~:}-])(?:/tmp|/var/tmp|/dev/shm)/[^\s'\";|&<>()]+")
_VERBS = {"write": "edit", "read": "read"}


class Result(NamedTuple):
    """What the program prints, and its exit status."""

    output: str
    status: int
    remark: str = ""  # for standard error, so that it is seen although the output goes to a file


@frozen
class Requests:
    _thread: Thread
    _rules: ThreadRules
    _grants: Grants
    _refresh: Callable[[], Awaitable[object]]  # has a new grant hold
    _twin: Callable[[str], str | None]  # returns the file that commands have in the place of the user's. It blocks.

    async def serve(self, stream: trio.SocketStream) -> None:
        """Serve one request. It is withdrawn, and its command is ended, if the program hangs up."""
        lines = Lines(stream, stream)
        request = None
        with suppress(ValueError, IndexError, RecursionError):
            request = json.loads((await lines.receive())[0])
        async with trio.open_nursery() as answering:

            async def notice_hang_up() -> None:
                await lines.receive()
                answering.cancel_scope.cancel()

            answering.start_soon(notice_hang_up)
            try:
                result = await self._answer(request)
            except (RpcError, OSError) as error:
                result = Result(f"{error.message if isinstance(error, RpcError) else error}\n", 1)
            with suppress(trio.BrokenResourceError):
                await lines.send([json.dumps(result).encode()])
            answering.cancel_scope.cancel()

    async def _answer(self, request: object) -> Result:
        match request:
            # The user must see exactly what is asked for.
            case {"words": [_, str(text)], "cwd": str(cwd)} if printable(text + cwd) != text + cwd:
                return Result("The request has control characters, so it was not shown.\n", 1)
            case {"words": ["outside", str(command)], "cwd": str(cwd)} if command.strip():
                return await self._outside(command, cwd)
            case {"words": ["write" | "read" as verb, str(path)], "cwd": str(cwd)} if path and is_path(path + cwd):
                return await self._path(verb, await off_loop(os.path.realpath, os.path.join(cwd, path)), path)
        return Result(USAGE, 2)

    async def _require_no_denial(self, call: Call) -> None:
        denial = await self._rules.denial(call)
        if denial:
            raise Failure("denied", denial)

    async def _path(self, verb: str, path: str, typed: str) -> Result:
        if re.search(r"[*?\n]|\s\Z", path):
            return Result("Name one file or folder, with no wildcard.\n", 2)
        paths = {"writes" if verb == "write" else "reads": (path,)}
        await self._require_no_denial(Call(verb, ev.ToolCall(""), **paths))  # type: ignore[arg-type]
        text = f"Let the sandbox {verb} {path}?\n{fenced(path)}\nFor a folder, that covers what is in it."
        if not await self._grants.ask(text, (Answer.THREAD, Answer.PROJECT), Rule(_VERBS[verb], path)):
            self._grants.note_refusal(f"The request to {verb} {path}", "was not allowed")
            return Result(REFUSED, 1)
        if verb == "write" and typed.endswith("/"):
            await off_loop(lambda: Path(path).mkdir(parents=True, exist_ok=True))
        await self._refresh()
        is_outside = self._thread.engine.workspace.within(path) is None
        if verb == "write" and is_outside and not await off_loop(os.path.exists, path):
            return Result(MISSING.format(path), 0)
        return Result(f"Allowed. Your next command can {verb} {path}.\n", 0)

    async def _outside(self, command: str, cwd: str) -> Result:
        workspace = self._thread.engine.workspace
        if workspace.within(cwd) is None:
            return Result(f"Ask from a folder of the workspace, and not from {cwd}.\n", 2)
        await self._require_no_denial(Call("bash", ev.ToolCall(""), command=command, folder=cwd))
        for path in _SCRATCH_PATH.findall(command):
            twin = await off_loop(self._twin, path)
            if twin:
                return Result(ANOTHER_FILE.format(path, twin), 2)
        if not await self._grants.ask(OUTSIDE.format(fenced(command), cwd), [Answer.ONCE]):
            self._grants.note_refusal("The request to run a command outside", "was not allowed")
            return Result(REFUSED, 1)
        launch = Launch((), cwd, self._thread.config.env)
        terminals = LocalServices(self._thread.engine_actor, launch).services()
        terminal = await terminals.request("terminal/create", {"command": command})
        try:
            status = await terminals.request("terminal/wait_for_exit", terminal)
            output = await terminals.request("terminal/output", terminal)
        finally:
            await terminals.request("terminal/release", terminal)
        with suppress(OSError):  # The next command is refused with that error.
            await self._refresh()
        remark = ""
        if output["truncated"]:
            remark = ALTERED.format("its start is left out")
        elif "\N{REPLACEMENT CHARACTER}" in output["output"]:
            remark = ALTERED.format("bytes that are not UTF-8 were replaced")
        return Result(output["output"], 1 if status["exitCode"] is None else status["exitCode"], remark)
