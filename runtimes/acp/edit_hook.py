"""Having a known agent wait before each edit until its files are copied, since its card can come after the write."""

from contextlib import suppress

import attrs

from acptree.protocol import events as ev
from acptree.protocol.calls import call_shown_as
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.acp.guard.hook_server import EDIT_VARIABLE, HookCall, HookServer
from acptree.runtimes.acp.guard.levers import Levers
from acptree.runtimes.interface.session import Session
from acptree.supervision.process.spawn import Launch


@attrs.define
class EditHook:
    """The hook of a process that has no guard. It refuses nothing, and an edit goes on if it fails."""

    _session: Session
    _levers: Levers

    async def prepare(self, launch: Launch) -> Launch:
        """Return what to start."""
        variables = {}
        with suppress(Failure):
            variables = {**self._levers.edit_environment(launch)}
            variables |= await HookServer(self._answer, variable=EDIT_VARIABLE).listen(self._session.actor)
        return launch._replace(env={**launch.env, **variables})

    def opening(self, params: Json) -> Json:
        with suppress(Failure):
            return self._levers.edit_opening(params)
        return params

    async def _answer(self, asked: HookCall) -> None:
        await announce_edit(self._session, self._levers, asked)


async def announce_edit(session: Session, levers: Levers, asked: HookCall) -> None:
    """If a call that is about to run is an edit, return only once the session has copied its files."""
    card = levers.card(asked)
    if card.kind is ev.ToolKind.EDIT:
        paths = call_shown_as(card, asked.folder_of(card)).writes
        # A patch that Codex finds in a command is shown on the card of that command.
        await session.files.before_edit(asked.parent or asked.id, card.name or asked.tool, paths)
