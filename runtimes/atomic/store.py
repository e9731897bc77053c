"""Atomic's stored threads, reached through its own commands. It may keep them in a database, so no file is read."""

import os
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

import trio

from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.pending import Disconnected
from acptree.protocol.text import title_from
from acptree.protocol.transport.lines import Lines
from acptree.runtimes.atomic.notes import Note, Notes
from acptree.runtimes.atomic.replies import if_known
from acptree.runtimes.interface import PAGE_SIZE, Runtime, exit_failure, same_folder
from acptree.runtimes.pi_rpc.client import PiClient, rows
from acptree.runtimes.pi_rpc.launch import PiConfig

if TYPE_CHECKING:
    from acptree.runtimes.atomic.engine import AtomicEngine


class AtomicStore:
    def __init__(self, runtime: Runtime, settings: PiConfig, notes: Notes) -> None:
        self._runtime, self._settings, self._notes = runtime, settings, notes
        self._engines: list[AtomicEngine] = []
        self._last_project = os.getcwd()
        self._listed: dict[str, Note] = {}
        self._listing: tuple[str | None, list[Note]] | None = None
        self._unknown_commands: set[str] = set()
        self._one_start = trio.StrictFIFOLock()

    def add(self, engine: "AtomicEngine") -> None:
        self._engines = [*(each for each in self._engines if not each.released), engine]
        self._last_project = engine.workspace.cwd

    async def page(self, cwd: str | None, cursor: str | None) -> tuple[list[ThreadInfo], str | None]:
        after = None if cursor is None else _place_in(cursor)
        if after is None or self._listing is None or self._listing[0] != cwd:
            self._listing = (cwd, sorted(await self._threads(cwd), key=_place, reverse=True))
        rest = [note for note in self._listing[1] if after is None or _place(note) < after]
        page = [ThreadInfo(note.id, cwd or note.cwd, note.title, note.updated) for note in rest[:PAGE_SIZE]]
        return page, "{!r}:{}".format(*_place(rest[PAGE_SIZE - 1])) if len(rest) > PAGE_SIZE else None

    async def _threads(self, cwd: str | None) -> list[Note]:
        """Atomic lists one project at a time. Our notes stand in for the others, and where it cannot list."""
        running = [engine.workspace.cwd for engine in self._engines if engine.ready]
        found: dict[str, Note] = {}
        answered = set()
        for project in dict.fromkeys(map(os.path.realpath, [cwd] if cwd else running or [self._last_project])):
            if (listed := await self._list(project)) is not None:
                answered.add(project)
                found |= {note.id: note for note in listed}
        if not (cwd and answered):
            for note in self._notes.all():
                project = os.path.realpath(note.cwd)
                if note.title and project not in answered and (cwd is None or same_folder(project, cwd)):
                    found.setdefault(note.id, note)
        return list(found.values())

    async def _list(self, project: str) -> list[Note] | None:
        data = await self._ask(project, "list_sessions") if os.path.isdir(project) else None
        if data is None:
            return None
        notes = list(filter(None, (_note_from(row, project) for row in rows(data, "sessions"))))
        self._listed |= {note.id: note for note in notes}
        return notes

    async def find(self, thread_id: str, cwd: str | None) -> Note | None:
        """A thread that we have opened or listed, or else one that Atomic has in the project `cwd`."""
        note = self._notes.find(thread_id) or self._listed.get(thread_id)
        if note is None and cwd:
            await self._list(cwd)
        return note or self._listed.get(thread_id)

    async def delete(self, thread_id: str) -> None:
        note = await self.find(thread_id, None)
        project = note.cwd if note and os.path.isdir(note.cwd) else self._last_project
        with self._notes.claim(thread_id):
            if await self._ask(project, "delete_session", sessionId=thread_id) is None and note and note.file:
                with suppress(FileNotFoundError):
                    os.unlink(note.file)
            self._notes.delete(thread_id)
        self._listed.pop(thread_id, None)
        self._listing = None

    async def _ask(self, project: str, command: str, **fields: str) -> Json | None:
        """The data of a command, or None if this Atomic does not have it."""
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
        """The last resort, since every start of Atomic saves an empty thread."""
        package = self._settings.package
        child = self._runtime.spawn(package.command, _without_extensions(self._settings).launch(project))
        link = PiClient(Lines(child.stdout, child.stdin), package.title, self._settings.rpc_timeout)
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(link.outbox.run)
                tasks.start_soon(link.read, lambda _: None, trio.lowlevel.checkpoint)
                try:
                    outcome: Json | Failure = await link.request(command, **fields)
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


def _without_extensions(settings: PiConfig) -> PiConfig:
    """No thread is open, so no code of the user's may run. Only the arguments that can move the store are kept."""
    folder = settings.argument("--agent-dir")
    trust = (word for word in settings.arguments if word in ("--approve", "-a", "--no-approve", "-na", "--offline"))
    arguments = ("--no-extensions", *trust, *(("--agent-dir", folder) if folder else ()))
    return settings._replace(arguments=arguments, extension=False)


def _note_from(row: Json, project: str) -> Note | None:
    """None for the empty thread that each start leaves."""
    if not (isinstance(row.get("id"), str) and (row.get("messageCount") or row.get("name") or row.get("summary"))):
        return None
    first = row.get("firstMessage") if row.get("firstMessage") != "(no messages)" else None
    title = str(row.get("name") or title_from(str(first or row.get("summary") or "")))
    updated = 0.0
    with suppress(ValueError):
        updated = datetime.fromisoformat(str(row.get("modified"))).timestamp()
    return Note(row["id"], str(row.get("cwd") or project), title or None, updated)


def _place(note: Note) -> tuple[float, str]:
    return note.updated, note.id


def _place_in(cursor: str) -> tuple[float, str]:
    """A cursor is the place of a page's last row, so threads that come or go between pages shift nothing."""
    updated, _, thread_id = cursor.partition(":")
    with suppress(ValueError):
        if thread_id:
            return float(updated), thread_id
    raise invalid_params(f"{cursor!r:.100} is not a cursor from session/list.")
