"""The fast driver: the journal and the session's side of it in this process, with no engine and no actors."""

import time
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import attrs
import trio
from trio.testing import MockClock

from acptree.actors.session.features.files import buffers
from acptree.actors.session.features.files.thread_files import ThreadFiles
from acptree.actors.session.features.undo import commands as undo
from acptree.actors.session.remarks import Remarks
from acptree.actors.session.states import Idle
from acptree.project import budget, restore, spans, tree
from acptree.project.shared import Shared
from acptree.project.undo import Undoer
from acptree.protocol.acp.initialize import read_client
from acptree.protocol.events import Notice
from acptree.protocol.jsonrpc.errors import RpcError
from acptree.runtimes.interface.files import Excerpt, StoredPrompt
from acptree.state import files as state_files
from acptree.state.thread_state import ThreadState
from acptree.supervision.blocking import USE_THREADS
from acptree.supervision.timer import Timer
from tests.support.editor import PLAIN
from tests.support.projects import GIT_ENV

PROMPT_SECONDS = 0.0012  # Prompts are told apart by the millisecond.
TICK_SECONDS = 0.012  # of the clock that gives files their times


class Killed(BaseException):
    pass


@attrs.frozen
class _InProcess(Undoer):
    apart: bool = False


class _Conversation:
    def __init__(self):
        self.seen = []
        self._places = {}

    def add(self, title):
        self._places[title] = self.seen
        self.seen = [*self.seen, StoredPrompt(title, time.time(), title)]

    async def prompts(self):
        return self.seen

    async def place(self):
        place = f"place {len(self._places)}"
        self._places[place] = self.seen
        return place

    async def go_to(self, place):
        self.seen = self._places[place]


class _EditorFiles:
    def __init__(self, editor):
        self.reloads = editor.name == "zed"
        self._editor = editor

    async def read_text(self, path):
        return (await self._ask("fs/read_text_file", path=path))["content"]

    async def write_text(self, path, text):
        await self._ask("fs/write_text_file", path=path, content=text)

    async def _ask(self, method, **params):
        response = self._editor.serve(method, params)
        if response is None:
            await trio.sleep_forever()
        if "error" in response:
            raise RpcError(**response["error"])
        return response["result"]


class _Session:
    """One life of a thread. Each request is a run of Trio's, which ends with the work that it starts beside it."""

    def __init__(self, name, project, home, editor, conversation, emit):
        self.name = name
        self.started = time.time()
        self.answer = None
        self._nursery = None
        hello = {"protocolVersion": 1, "clientInfo": {"name": editor.name}, "clientCapabilities": PLAIN}
        controller = SimpleNamespace(files=_EditorFiles(editor) if read_client(hello).files else None, has_forms=False)
        workspace = SimpleNamespace(cwd=project, extra_directories=(), spelled=lambda path: path)
        thread = SimpleNamespace(
            actor=self,
            questions=self,
            remarks=Remarks(),
            state=Idle(),
            stored=ThreadState("model", name),
            is_reopened=False,
            opened=self.started,
            snapshot=SimpleNamespace(jobs=None, open_calls={}),
            subscribers=SimpleNamespace(emit=emit, controller=controller, listening_controller=controller),
            engine=SimpleNamespace(workspace=workspace, own_paths=(), conversation=conversation),
            config=SimpleNamespace(env={**GIT_ENV, "HOME": home}, checkpoints=True, editor_files=True),
        )
        self.files = ThreadFiles(thread)
        self.commands = undo.Undo(thread, self.files, self)

    def beside(self, work, *errors):
        if not isinstance(getattr(work, "__self__", None), Timer):  # A run would never end with one.
            self._nursery.start_soon(work)

    async def confirm(self, text, options):
        return self.answer(text, [option.id for option in options])

    def do(self, work, *arguments):
        """Returns the result, or else the RpcError."""

        async def run():
            USE_THREADS.set(False)
            async with trio.open_nursery() as self._nursery:
                try:
                    return await work(*arguments)
                except RpcError as error:
                    return error

        return trio.run(run, clock=MockClock(autojump_threshold=0))

    def die(self):
        """Let go of what the system frees when a process is killed. Nothing more is recorded."""
        journal = self.files.access._opened
        if journal:
            journal.show_alive()
            journal._user.unlock()
            journal._shared.unfollow(journal._trees)
            journal._shared.give_back()


class JournalDriver:
    def __init__(self, folder, setup):
        self.project = folder / "project"
        self._home = folder / "home"
        self._setup = setup
        self._sessions = {}
        self._events = []
        self._conversations = {"a": _Conversation(), "b": _Conversation()}
        self._patches = ExitStack()

    def start(self, disk, editor):
        self._disk = disk
        self._editor = editor
        settings = [
            (state_files, "state_path", lambda: self._home / "state"),
            (undo, "Undoer", _InProcess),
            # These editors reload at once, and nothing of a killed thread's lives on.
            (buffers, "RELOAD_SECONDS", 0),
            (spans, "AFTERMATH_SECONDS", 0),
        ]
        if self._setup.watched:
            settings.append((tree, "WATCHED_FROM_FILES", 0))
        if self._setup.borrowed:
            settings.append((budget, "ALWAYS_COPIED_FILES", 0))
        for setting in settings:
            self._patches.enter_context(patch.object(*setting))

    def close(self):
        with self._patches:
            for session in self._sessions.values():
                session.die()

    def _session(self, name):
        if name not in self._sessions:
            conversation = self._conversations[name]
            session = _Session(
                name, str(self.project), str(self._home), self._editor, conversation, self._events.append
            )
            if self._setup.two_adapters:
                Shared._open.clear()
            session.do(session.files.access.use, lambda journal: None)
            self._sessions[name] = session
        return self._sessions[name]

    def notices(self):
        return "\n".join(event.text for event in self._events if isinstance(event, Notice))

    def kill(self, name):
        self._sessions.pop(name).die()
        time.sleep(TICK_SECONDS)

    def _unless_killed(self, name, work):
        result = None
        try:
            result = self._session(name).do(work)
        except* Killed:
            self.kill(name)
        return result

    # Turns

    def begin_turn(self, name, prompt):
        session = self._session(name)

        async def begin():
            await session.commands.leave_remark()
            session.files.recording.begin_turn(prompt, time.time())

        session.do(begin)
        self._conversations[name].add(prompt)
        time.sleep(PROMPT_SECONDS)

    def end_turn(self, name):
        session = self._session(name)

        async def end():
            session.files.turn_ended()

        session.do(end)

    def begin_command(self, name, line):
        session = self._session(name)
        session.do(session.files.begin_command, "command", line, (line, str(self.project)))
        self._disk.shell(line)

    def end_command(self, name):
        session = self._session(name)
        session.do(session.files.end, "command")

    def run(self, name, line):
        self.begin_command(name, line)
        self.end_command(name)

    # The tools, which do what pi's do

    def read(self, name, path):
        session = self._session(name)
        file = self._disk.path(path)
        return session.do(session.files.read, "read", str(file), Excerpt(1, 2000, 1 << 20)) or file.read_text()

    def edit(self, name, path, old, new, kill):
        async def edited(files, file):
            text = await files.read("edit", str(file), None) or file.read_text()
            return text.replace(old, new) if text.count(old) == 1 else None

        return self._change(name, path, edited, kill, is_edit=True)

    def write(self, name, path, text, kill):
        async def whole(files, file):
            return text

        return self._change(name, path, whole, kill, is_edit=False)

    def _change(self, name, path, make_text, kill, *, is_edit):
        files = self._session(name).files
        file = self._disk.path(path)

        def reach(moment):
            if moment == kill:
                raise Killed

        async def change():
            succeeded = False
            with suppress(RpcError):
                text = await make_text(files, file)
                if text is not None and not await files.write("edit", str(file), text, edited=is_edit):
                    reach("before")
                    self._disk.save(path, text)
                    reach("after")
                    await files.end("edit", str(file))
                succeeded = text is not None
            await files.end("edit")
            return succeeded

        with patch.object(self._editor, "on_write", reach):
            return self._unless_killed(name, change)

    # Slash commands

    def slash(self, name, text, answer):
        """The answer, or None if the thread was killed."""
        session = self._session(name)
        word, _, argument = text[1:].partition(" ")
        with ExitStack() as patches:

            def choose(question, options):
                option, progress = answer(question, options)
                if progress is not None:
                    patches.enter_context(patch.object(restore, "is_at", _dying(session, int(progress**2 * 16))))
                return option

            session.answer = choose
            result = self._unless_killed(name, partial(getattr(session.commands, word), argument))
        return f"Nothing was done: {result.message}" if isinstance(result, RpcError) else result


def _dying(session, looks):
    """An undo looks at each file before it touches it. This is that look, in a process that is killed after some."""
    is_at = restore.is_at

    def look(path, version):
        nonlocal looks
        looks -= 1
        if looks < 0:
            session.files.access._opened.end = lambda call: None
            raise Killed
        return is_at(path, version)

    return look
