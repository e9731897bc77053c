"""Having a known agent wait before each edit until its files are copied, since its card can come after the write."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import attrs

from acptree.protocol import events as ev
from acptree.protocol.calls import call_shown_as
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import is_path
from acptree.runtimes.acp.guard.hook_server import EDIT_VARIABLE, HookCall, HookServer
from acptree.runtimes.acp.guard.levers import Levers
from acptree.runtimes.acp.process import AgentProcess
from acptree.runtimes.interface.session import Session
from acptree.supervision.process.spawn import Launch

STOPPED = "The turn was stopped, so this call was not made."


@attrs.define
class EditHook:
    """The hook of a process that has no guard. It refuses only the edits of a turn that has been stopped."""

    _session: Session
    _levers: Levers
    _server: HookServer | None = None

    async def prepare(self, launch: Launch) -> Launch:
        """Return what to start."""
        variables = {}
        with suppress(Failure):
            variables = {**self._levers.edit_environment(launch)}
            judge = partial(announce_edit, self._session, self._levers)
            self._server = HookServer(partial(unless_stopped, self._session, judge), variable=EDIT_VARIABLE)
            variables |= await self._server.listen(self._session.actor)
        return launch._replace(env={**launch.env, **variables})

    def opening(self, params: Json) -> Json:
        with suppress(Failure):
            return self._levers.edit_opening(params)
        return params

    async def confirm(self, agent: AgentProcess, cwd: str) -> None:
        """Tell the session if the agent runs the hook. Its settings may have turned hooks off."""
        with suppress(Failure):
            if self._server and await self._levers.has_hook(agent, self._server, cwd):
                self._session.files.expect_edit_hook()


async def announce_edit(session: Session, levers: Levers, asked: HookCall) -> None:
    """Tell the session of a call that is an edit. Before the edit, return only once its files are copied."""
    card = levers.card(asked)
    if card.kind is not ev.ToolKind.EDIT:
        return
    paths = list(filter(is_path, call_shown_as(card, asked.folder_of(card)).writes))
    # A patch that Codex finds in a command is shown on the card of that command.
    card_id = asked.parent or asked.id
    if asked.has_run:
        session.files.after_edit(card_id, paths)
    else:
        await session.files.before_edit(card_id, card.name or asked.tool, paths)


async def unless_stopped(
    session: Session, judge: Callable[[HookCall], Awaitable[str | None]], asked: HookCall
) -> str | None:
    """Return what `judge` says of a call, or a refusal if its turn has been stopped meanwhile.

    OpenCode does not give up a call that waits in a hook, and would make it after the end of the turn.
    """
    is_stopped = session.files.watch_for_stop()
    answer = await judge(asked)
    return answer or (STOPPED if is_stopped() and not asked.has_run else None)
