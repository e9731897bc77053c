"""Atomic's stored threads, reached through its own commands. It may keep them in a database, so no file is read."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import frozen

from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.structure import lenient
from acptree.protocol.text import title_from
from acptree.protocol.transport.lines import Lines
from acptree.runtimes.atomic.replies import if_known
from acptree.runtimes.interface.failures import exit_failure
from acptree.runtimes.interface.pages import Listed, Pages, listed
from acptree.runtimes.interface.runtime import Runtime
from acptree.runtimes.interface.workspace import same_folder
from acptree.runtimes.pi_rpc.client import PiClient
from acptree.runtimes.pi_rpc.content import as_typed
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.state import writes
from acptree.state.notes import Note, Notes
from acptree.supervision.blocking import off_loop

if TYPE_CHECKING:
    from acptree.runtimes.atomic.engine import AtomicEngine


@frozen
class _Row:
    """A thread in Atomic's own list."""

    id: str
    cwd: str = ""
    name: str = ""
    summary: str = ""
    first_message: str = ""
    message_count: int = 0
    modified: str = ""

    @property
    def empty(self) -> bool:
        """Return whether the thread has no content, like the one that each start leaves."""
        return not (self.message_count or self.name or self.summary)

    def note(self, project: str) -> Note:
        first = self.first_message if self.first_message != "(no messages)" else ""
        updated = 0.0
        with suppress(ValueError):
            updated = datetime.fromisoformat(self.modified).timestamp()
        title = self.name or title_from(as_typed(first) or self.summary)
        return Note(self.id, self.cwd or project, title=title or None, updated=updated)


class AtomicStore:
    def __init__(self, runtime: Runtime, config: PiConfig, notes: Notes) -> None:
        self._runtime = runtime
        self._config = config
        self._notes = notes
        self._engines: list[AtomicEngine] = []
        self._last_project = config.machine.expand(".")
        self._listed: dict[str, Note] = {}
        self.pages = Pages(self._threads)
        self._unknown_commands: set[str] = set()
        self._one_start = trio.StrictFIFOLock()

    def add(self, engine: "AtomicEngine") -> None:
        self._engines = [*(each for each in self._engines if not each.released), engine]
        self._last_project = engine.workspace.cwd

    async def _threads(self, cwd: str | None) -> list[Listed]:
        """List the stored threads.

        Atomic lists one project at a time. Our notes stand in for the others, and where it cannot list.
        """
        running = [engine.workspace.cwd for engine in self._engines if engine.ready]
        found: dict[str, Note] = {}
        answered = set()
        for project in dict.fromkeys(map(os.path.realpath, [cwd] if cwd else running or [self._last_project])):
            notes = await self._list(project)
            if notes is not None:
                answered.add(project)
                found |= {note.id: note for note in notes}
        if not (cwd and answered):
            for note in await off_loop(self._noted_elsewhere, cwd, answered):
                found.setdefault(note.id, note)
        return [listed(ThreadInfo(note.id, note.cwd, note.title, note.updated)) for note in found.values()]

    def _noted_elsewhere(self, cwd: str | None, answered: set[str]) -> list[Note]:
        """Return our notes of the threads in projects for which Atomic has not answered."""
        unanswered = (note for note in self._notes.all() if os.path.realpath(note.cwd) not in answered)
        return [note for note in unanswered if note.title and (cwd is None or same_folder(note.cwd, cwd))]

    async def _list(self, project: str) -> list[Note] | None:
        data = await self._ask(project, "list_sessions") if await off_loop(os.path.isdir, project) else None
        if data is None:
            return None
        notes = [row.note(project) for row in lenient(tuple[_Row, ...], data.get("sessions")) if not row.empty]
        self._listed |= {note.id: note for note in notes}
        return notes

    async def find(self, thread_id: str, cwd: str | None) -> Note | None:
        """Return a thread that we have opened or listed, or else one that Atomic has in the project `cwd`."""
        note = self._notes.find(thread_id) or self._listed.get(thread_id)
        if note is None and cwd:
            await self._list(cwd)
        return note or self._listed.get(thread_id)

    async def delete(self, thread_id: str) -> None:
        note = await self.find(thread_id, None)
        project = note.cwd if note else self._last_project
        if not await off_loop(os.path.isdir, project):
            project = self._last_project
        with self._notes.claim(thread_id):
            if await self._ask(project, "delete_session", sessionId=thread_id) is None and note and note.file:
                await off_loop(Path(note.file).unlink, True)
            await writes.now(thread_id, lambda: self._notes.delete(thread_id))
        self._listed.pop(thread_id, None)
        self.pages.forget()

    async def _ask(self, project: str, command: str, **fields: str) -> Json | None:
        """Return the data of a command, or None if this Atomic does not have it."""
        if command in self._unknown_commands:
            return None
        data = await if_known(self._ask_any_process(project, command, fields))
        if data is None:
            self._unknown_commands.add(command)
        return data

    async def _ask_any_process(self, project: str, command: str, fields: dict[str, str]) -> Json:
        for engine in self._engines:
            if not engine.released and same_folder(engine.workspace.cwd, project):
                await engine.start_ended.wait()
                if engine.ready:
                    with suppress(Disconnected):
                        return await engine.process.client.request(command, **fields)
        async with self._one_start:
            return await self._ask_new_process(project, command, fields)

    async def _ask_new_process(self, project: str, command: str, fields: dict[str, str]) -> Json:
        """Start a process to answer one command.

        This is the last resort, since every start of Atomic saves an empty thread.
        """
        package = self._config.package
        launch = await off_loop(_without_extensions(self._config).launch, project, abandon=True)
        child = self._runtime.spawn(package.command, launch)
        client = PiClient(Lines(child.stdout, child.stdin), package.title, self._config.rpc_timeout)
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(client.outbox.run)
                tasks.start_soon(client.read, lambda _: None, trio.lowlevel.checkpoint)
                try:
                    outcome: Json | Failure = await client.request(command, **fields)
                except Disconnected:
                    outcome = await exit_failure(package.command, package.title, child, started=False)
                except Failure as failure:
                    outcome = failure
                tasks.cancel_scope.cancel()
        finally:
            child.actor.cancel(f"it was started only for {command}")
        if isinstance(outcome, Failure):
            raise outcome
        return outcome


def _without_extensions(config: PiConfig) -> PiConfig:
    """Return a config that loads no extension.

    No thread is open, so no code of the user's may run. Only the arguments that can move the store are kept.
    """
    folder = config.argument("--agent-dir")
    trust = (word for word in config.arguments if word in ("--approve", "-a", "--no-approve", "-na", "--offline"))
    arguments = ("--no-extensions", *trust, *(("--agent-dir", folder) if folder else ()))
    return config._replace(arguments=arguments, extension=False)
