"""The requests that open, list, rename and end threads."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from acptree.actors.connection import folders
from acptree.actors.connection.editor import Editor, Method
from acptree.actors.connection.relay import Relay
from acptree.actors.session.messages import Attach, Past, SetTitle
from acptree.actors.session.registry import Registry
from acptree.actors.session.snapshot import Snapshot
from acptree.protocol.acp import render, requests
from acptree.protocol.acp.initialize import Features
from acptree.protocol.jsonrpc.errors import (
    Failure,
    invalid_params,
)
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.jsonrpc.peer import Request
from acptree.runtimes.interface.workspace import Workspace
from acptree.state import writes
from acptree.state.folders import keep_folders, with_folders
from acptree.state.worktrees import is_gone_worktree
from acptree.supervision.blocking import off_loop

if TYPE_CHECKING:
    from acptree.actors.session.actor import Session


class ThreadMethods:
    def __init__(self, editor: Editor, sessions: Registry, features: Features, relay: Relay | None) -> None:
        self._editor = editor
        self._sessions = sessions
        self._features = features
        self._relay = relay

    def offered(self) -> dict[str, Method]:
        features = self._features
        return {
            "session/new": self._new,
            "session/load": self._load,
            "session/resume": self._load,
            "session/list": self._list,
            "session/close": self._close,
            **({"session/delete": self._delete} if features.delete else {}),
            **({"session/fork": self._fork} if features.fork else {}),
            **({"session/set_title": self._set_title} if features.set_title else {}),
        }

    def _new(self, request: Request) -> None:
        workspace = self._workspace(requests.read(requests.NewSession, request.params), request)
        self._attach(self._sessions.create(workspace), request, Past.NOTHING, workspace)

    def _fork(self, request: Request) -> None:
        asked = requests.read(requests.StoredSession, request.params)
        workspace = self._workspace(asked, request)
        # OpenCode replays a thread that it forks.
        past = Past.EVERYTHING if self._editor.v1 and self._sessions.runtime.speaks_acp else Past.NOTHING
        self._attach(self._sessions.fork(asked.session_id, workspace, asked.cursor_id), request, past, workspace)

    def _load(self, request: Request) -> None:
        asked = requests.read(requests.StoredSession, request.params)
        workspace = self._workspace(asked, request)
        cursor = None if self._editor.v1 else asked.replay_from
        if cursor and cursor.type != "start":
            raise invalid_params(f'Cannot replay from {cursor.type!r:.100}; only {{"type": "start"}} is known.')
        self._editor.closed.discard(asked.session_id)
        past = Past.EVERYTHING if request.method == "session/load" or cursor else Past.OPEN_CALLS
        self._attach(self._sessions.reopen(asked.session_id, workspace), request, past, workspace)

    def _list(self, request: Request) -> None:
        asked = requests.read(requests.ListSessions, request.params)
        cwd = None if asked.cwd is None else folders.absolute(asked.cwd, "cwd")
        if self._relay and (self._editor.v1 or self._features.lists):
            self._relay.request(request)
            return

        async def page() -> Json:
            await writes.done_or_late()
            threads, cursor = await self._sessions.runtime.threads(cwd, asked.cursor)
            threads = await off_loop(lambda: [each for each in threads if not is_gone_worktree(each.cwd)])
            threads = await off_loop(with_folders, self._sessions.runtime.name, threads)
            return render.present(sessions=[render.thread_info(thread) for thread in threads], nextCursor=cursor)

        request.answer_with(page, withdrawable=True)

    def _close(self, request: Request, then: Callable[[str], Awaitable[None]] | None = None) -> None:
        thread_id = requests.read(requests.AboutSession, request.params).session_id
        session = self._sessions.find(thread_id)
        if session:
            subscription = self._editor.subscription(session)
            if session.thread.subscribers.obeys(subscription):
                session.actor.cancel("the editor closed it")
            elif then:
                advice = f"Close it there, or run `acptree threads close {thread_id}`."
                raise Failure("threadLocked", f"Thread {thread_id} is open in another editor. {advice}")
            else:
                # An editor that shuts its old tab must not end the work of the one that took the thread over.
                session.detach(subscription)
            self._editor.closed.add(thread_id)

        async def finish() -> Json:
            await self._sessions.settled(thread_id)
            if then:
                await then(thread_id)
            return {}

        request.answer_with(finish)

    def _delete(self, request: Request) -> None:
        async def delete(thread_id: str) -> None:
            await self._sessions.delete(thread_id)
            if self._relay:
                await self._relay.sessionless.request(request.method, request.params)

        self._close(request, then=delete)

    def _set_title(self, request: Request) -> None:
        asked = requests.read(requests.SetTitle, request.params)
        title = " ".join(asked.title.split())
        if not title:
            raise invalid_params("The title is empty.")

        def rename() -> None:
            session = self._editor.session(asked.session_id)
            session.post(
                SetTitle(title, self._editor.reply(session, request, lambda _: request.respond({"title": title})))
            )

        async def rename_stored() -> None:
            if await self._sessions.rename(asked.session_id, title):
                request.respond({"title": title})
            else:
                self._editor.closed.discard(asked.session_id)
                rename()

        if self._sessions.find(asked.session_id):
            rename()
        elif self._relay:
            self._relay.request(request)
        else:
            request.handle_with(rename_stored)

    def _attach(self, session: Session, request: Request, past: Past, workspace: Workspace) -> None:
        subscription = self._editor.subscription(session)
        replayed = past is Past.EVERYTHING

        def respond(opened: tuple[str, Snapshot]) -> None:
            subscription.opened(request, *opened, replayed=replayed, extra=workspace.original.extra)
            if not (self._relay or self._editor.is_terminal):
                keep_folders(session.thread.stored, workspace.extra_directories)

        session.post(Attach(subscription, past, self._editor.reply(session, request, respond), workspace))

    def _workspace(self, asked: requests.NewSession, request: Request) -> Workspace:
        if asked.system_prompt and not self._relay:
            asked.system_prompt.check(self._features)
        if not self._editor.v1:
            asked.check_servers(self._features)
        return folders.workspace_of(asked, request.params)
