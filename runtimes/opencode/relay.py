"""What OpenCode tells no ACP client: the requests and the cost of its subagents, and what its commands run.

Nor does it tell that an answer was cut off. The plugin `relay.mjs` passes it all on, whether or not the
thread is guarded.
"""

import json
import os
from contextlib import suppress
from typing import Any

import attrs
import trio

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.questions import Permission, PermissionOption, Verdict
from acptree.protocol.structure import lenient
from acptree.runtimes.acp.guard.hook_server import UNREADABLE, EventServer
from acptree.runtimes.acp.guard.levers import GREETING_SECONDS, object_in
from acptree.runtimes.acp.guard.own_card import OwnCard
from acptree.runtimes.acp.relay import Relay
from acptree.runtimes.interface.gate import NOT_ALLOWED
from acptree.runtimes.opencode import plugins
from acptree.runtimes.opencode.commands import filled_in, mentioned_paths, shell_lines, typed_command
from acptree.runtimes.opencode.tools import KINDS
from acptree.supervision.process.spawn import Launch

VARIABLE = "ACPTREE_RELAY"
OPTIONS = (
    PermissionOption("once", "Allow once", Verdict.ALLOW_ONCE),
    PermissionOption("always", "Always allow", Verdict.ALLOW_ALWAYS),
    PermissionOption("reject", "Reject", Verdict.REJECT_ONCE),
)
# OpenCode answers `end_turn` for these too.
ENDINGS: dict[str | None, ev.StopReason] = {"length": ev.StopReason.MAX_TOKENS, "content-filter": ev.StopReason.REFUSAL}
IDLE_SECONDS = 3  # for which the plugin's word may lag behind the answer to a prompt
NO_SUBAGENTS = (
    "OpenCode cannot start subagents in this thread.\n"
    f"Their requests reach you only through acptree's plugin, which needs OPENCODE_PURE to be off and {plugins.CONFIG} "
    "to be plain JSON. A command that runs as a subagent, such as /review, stalls if it needs permission."
)
UNSEEN_COMMAND = (
    "acptree cannot read OpenCode's command /{}.\nIts shell lines and the files that it attaches are not guarded."
)
EARLY_PLUGINS = (
    "OpenCode runs these plugins before acptree sees a call: {}.\n"
    "If one changes a call, the deny rules judge only the changed call. A plugin that is loaded from a `plugins` "
    "folder has no such effect."
)


@attrs.frozen
class _Request:
    """A permission request of OpenCode's own."""

    permission: str  # the name of a tool, or `external_directory` or `doom_loop`
    patterns: tuple[str, ...]
    worktree: str
    metadata: Json = attrs.Factory(dict)
    tool: Json = attrs.Factory(dict)

    def card(self) -> ev.ToolCall:
        paths = self.patterns if self.permission in ("read", "edit") else ()
        moved_to = [file["movePath"] for file in self.metadata.get("files", ()) if file.get("movePath")]
        return ev.ToolCall(
            "",
            ev.ToolStatus.PENDING,
            title=f"A subagent asks for {self.permission}: {self.metadata.get('command') or ', '.join(self.patterns)}",
            name=self.permission,
            kind=KINDS.get(self.permission, ev.ToolKind.OTHER),
            locations=tuple(ev.Location(os.path.join(self.worktree, path)) for path in (*paths, *moved_to)),
            input=self.metadata,
        )


@attrs.frozen
class _Command:
    name: str
    template: Any = None  # Only text is one. The prompt of an MCP server is fetched when it is used.


@attrs.frozen
class _Settings:
    plugins: tuple[str, ...]
    commands: tuple[_Command, ...]
    worktree: str


@attrs.define
class OpenCodeRelay(Relay):
    _settings: _Settings | None = None
    _settled: trio.Event = attrs.Factory(trio.Event)  # set once the settings have come, or cannot
    _has_named_plugins: bool = False
    _cwd: str = ""
    _ending: str | None = None  # why the model's last answer of the turn has ended, in OpenCode's words
    _is_idle: trio.Event = attrs.Factory(trio.Event)

    async def prepare(self, launch: Launch) -> Launch:
        self._cwd = launch.cwd
        variables = {}
        if plugins.loads_plugins(launch):
            with suppress(Failure):
                variables = plugins.with_relay(launch.env)
        if variables:
            variables |= await EventServer(VARIABLE, self._answer).listen(self.session.actor)
        else:
            self._settled.set()
            self.session.send(ev.warning(NO_SUBAGENTS))
            variables[plugins.PERMISSION] = json.dumps(object_in(launch.env, plugins.PERMISSION) | {"task*": "deny"})
        return launch._replace(env={**launch.env, **variables})

    async def _answer(self, event: Any) -> Json | str | None:
        match event:
            case {"request": dict(request)}:
                return await self._decide(lenient(_Request, request))
            case {"cost": int(cost) | float(cost)}:
                if cost > 0:
                    self.add_cost(cost)
            case {"ending": str() | None as ending}:
                self._ending = ending or self._ending
                self._is_idle.set()
            case {"settings": dict(settings)}:
                self._settings = lenient(_Settings, settings)
                self._settled.set()
            case _:
                return UNREADABLE
        return None

    def prompt_begins(self) -> None:
        self._ending = None
        self._is_idle = trio.Event()

    async def true_ending(self, given: ev.StopReason) -> ev.StopReason:
        if given is not ev.StopReason.END_TURN or self._settings is None:
            return given
        with trio.move_on_after(IDLE_SECONDS):
            await self._is_idle.wait()
        return ENDINGS.get(self._ending, given)

    async def _decide(self, request: _Request) -> Json | str:
        """Return the reply that allows a request, or the reason for a refusal. A subagent's call has no card."""
        with OwnCard(request.card(), self.session.send) as own:
            own.show()
            chosen = await self.permit(Permission(own.card, OPTIONS), request.tool.get("callID"))
            is_allowed = chosen in ("once", "always")
            own.decided(is_allowed=is_allowed)
        return {"reply": chosen} if is_allowed else NOT_ALLOWED

    async def calls_in(self, prompt: list[Json]) -> list[ev.ToolCall]:
        with trio.move_on_after(GREETING_SECONDS):
            await self._settled.wait()
        self._settled.set()
        self._name_early_plugins()
        typed = typed_command(prompt)
        if typed is None:
            return []
        name, arguments = typed
        if self._settings:
            template = next((each.template for each in self._settings.commands if each.name == name), None)
            if template is None:
                return []
            if isinstance(template, str):
                return _calls_in(filled_in(template, arguments), self._settings.worktree)
        self.session.send(ev.warning(UNSEEN_COMMAND.format(name)))
        return _calls_in(arguments, self._settings.worktree if self._settings else self._cwd)

    def _name_early_plugins(self) -> None:
        early = plugins.before_ours(self._settings.plugins) if self._settings else ()
        if early and not self._has_named_plugins:
            self._has_named_plugins = True
            self.session.send(ev.warning(EARLY_PLUGINS.format(", ".join(early))))


def _calls_in(text: str, worktree: str) -> list[ev.ToolCall]:
    """Return what OpenCode reads and runs for the text of a command."""
    pending = ev.ToolStatus.PENDING
    paths = mentioned_paths(text, worktree)
    return [
        *(ev.ToolCall("", pending, path, "read", ev.ToolKind.READ, input={"filePath": path}) for path in paths),
        *(
            ev.ToolCall("", pending, line, "bash", ev.ToolKind.EXECUTE, input={"command": line})
            for line in shell_lines(text)
        ),
    ]
