"""Approvals: which of a thread's tool calls run, which are put to the user, and which are refused."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import attrs

from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
from acptree.protocol.questions import Permission, PermissionOption, Verdict
from acptree.runtimes.permission_modes import Mode
from acptree.runtimes.pi_rpc.sensitive import runs_code_later
from acptree.runtimes.pi_rpc.tools import SHELLS, Tool
from acptree.supervision.blocking import off_loop

if TYPE_CHECKING:
    from acptree.runtimes.pi_rpc.engine import PiRpcEngine

OPTION = "mode"

ONCE = PermissionOption("allow_once", "Allow once", Verdict.ALLOW_ONCE)
ALWAYS = PermissionOption("allow_always", "Allow for this thread", Verdict.ALLOW_ALWAYS)
REJECT = PermissionOption("reject", "Reject", Verdict.REJECT_ONCE)

READ_ONLY = "This thread is in plan mode, where only read-only tools run. The user can change the mode."
NOT_ALLOWED = "The user did not allow this. Do not try to do it in another way."
OUT_OF_REACH = "Subagents cannot be made to ask in this version, so they run only with full access."

LARGEST_FILE = 8 << 20

# Engines rewrite these before they open a file: a URL, a leading @, and spaces other than the plain one.
_REWRITTEN = re.compile(r"^@|://|[^\S ]|\0")


class Gate:
    """Lasts as long as the thread is open, through every process of its engine."""

    def __init__(self, engine: "PiRpcEngine", start: Mode) -> None:
        self.mode = self.start = start
        self._engine = engine
        self._granted: set[tuple[str, ...]] = set()

    @property
    def guarded(self) -> bool:
        return self.mode is not Mode.FULL

    def option(self) -> ev.Option:
        choices = tuple(ev.Choice(mode.value, mode.label, mode.description) for mode in self.start.reachable())
        return ev.Option(OPTION, "Permissions", "mode", self.mode.value, choices)

    def missing(self) -> Failure:
        title = self._engine.title
        return Failure(
            "gateMissing",
            f"{title} has not loaded acptree's extension, so `{self.mode.value}` mode cannot be enforced. "
            f"Update {title} or reinstall acptree, and open the thread again.",
        )

    async def judge(self, tool: Tool, before_asking: Callable[[], None], *, builtin: bool) -> str | None:
        """None if the call may run, or else the reason for the model. An extension's tool can have any name."""
        if not self.guarded or tool.harmless(builtin=builtin):
            return None
        if self.mode is Mode.PLAN:
            return READ_ONLY
        if tool.starts_subagents and not self._engine.relay.guards_every_session:
            return OUT_OF_REACH
        edits = self.mode is Mode.ACCEPT_EDITS and builtin
        if edits and await off_loop(self._edits_workspace, tool, abandon=True):
            return None
        # In this mode an edit asks because of where it is, so a yes for one place says nothing of another.
        grant = (*_grant(tool), *(tool.paths() if edits else ()))
        if grant in self._granted:
            return None
        preview = await off_loop(_preview, tool, abandon=True)
        card = attrs.evolve(tool.describe(ev.ToolStatus.PENDING), content=preview or None)
        before_asking()
        chosen = await self._engine.permit(Permission(card, (ONCE, ALWAYS, REJECT)))
        if chosen == ALWAYS.id:
            self._granted.add(grant)
        return None if chosen in (ONCE.id, ALWAYS.id) else NOT_ALLOWED

    def _edits_workspace(self, tool: Tool) -> bool:
        written = tool.written()
        try:
            return bool(written) and all(self._ordinary(tool, path) for path in written)
        except (OSError, ValueError):
            return False

    def _ordinary(self, tool: Tool, typed: str) -> bool:
        path, workspace, settings = tool.absolute(typed), self._engine.workspace, self._engine.settings
        # For an edit of a file that is not there, pi tries other spellings.
        if _REWRITTEN.search(typed) or (tool.name == "edit" and not os.path.exists(path)):
            return False
        if os.path.isfile(path) and os.stat(path).st_nlink > 1:
            return False
        roots = (workspace.cwd, *workspace.extra_directories)
        # `link/..` is one place to the system, and another to whoever tidies the path first. The engine starts from
        # the real working directory.
        untidy = tool.placed(typed)
        readings = {path, untidy, attrs.evolve(tool, cwd=os.path.realpath(tool.cwd)).absolute(typed)}
        return all(
            workspace.within(each) and not runs_code_later(each, roots, settings.agent_folder, settings.machine.home)
            for each in readings
        )


def _grant(tool: Tool) -> tuple[str, ...]:
    """What "for this thread" covers: the tool, or for a shell the command with whatever else decides what it does."""
    if tool.name not in SHELLS:
        return (tool.name,)
    arguments = {key: value for key, value in sorted(tool.arguments.items()) if key != "timeout"}
    return tool.name, os.path.realpath(tool.cwd), json.dumps(arguments)


def _preview(tool: Tool) -> tuple[str | ev.Diff, ...]:
    texts: dict[str, str | None] = {}
    for path in tool.paths() if tool.name in ("edit", "write") else ():
        with suppress(OSError, ValueError):
            if not os.path.exists(path):
                texts[path] = None
            elif os.path.isfile(path) and os.path.getsize(path) <= LARGEST_FILE:
                with open(path, encoding="utf-8", errors="replace", newline="") as file:
                    texts[path] = file.read()
    return (*tool.preview(texts), *([tool.origin] if tool.origin else []))
