"""Approvals: which of a thread's tool calls run, which are put to the user, and which are refused."""

import json
import os
import re
from typing import TYPE_CHECKING

import attrs

from acptree.protocol import events as ev
from acptree.protocol.errors import Failure
from acptree.protocol.questions import Permission, PermissionOption, Verdict
from acptree.protocol.text import fenced
from acptree.runtimes.modes import Mode
from acptree.runtimes.pi.tools import SHELLS, Tool

if TYPE_CHECKING:
    from acptree.runtimes.pi.dialect import Dialect

OPTION = "mode"

ONCE = PermissionOption("allow_once", "Allow once", Verdict.ALLOW_ONCE)
ALWAYS = PermissionOption("allow_always", "Allow for this thread", Verdict.ALLOW_ALWAYS)
REJECT = PermissionOption("reject", "Reject", Verdict.REJECT_ONCE)

READ_ONLY = "This thread is in plan mode, where only read-only tools run. The user can change the mode."
NOT_ALLOWED = "The user did not allow this. Do not try to do it in another way."

# A file in one of these can make git or the engine run a command, which would then never be asked about.
_SETTINGS_FOLDERS = {".git", ".pi", ".atomic"}
# Engines rewrite these before they open a file: a URL, a leading @, and spaces other than the plain one.
_REWRITTEN = re.compile(r"^@|://|[^\S ]|\0")


class Gate:
    """Lasts as long as the thread is open, through every process of its engine."""

    def __init__(self, engine: "Dialect", start: Mode) -> None:
        self.mode = self.start = start
        self._engine = engine
        self._granted: set[tuple[str, str]] = set()
        self._changed: set[str] = set()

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

    async def judge(self, tool: Tool, *, builtin: bool) -> str | None:
        """None if the call may run, or else the reason for the model. An extension's tool can have any name."""
        grant = _grant(tool)
        if not self.guarded or tool.harmless(builtin=builtin):
            return None
        if self.mode is Mode.PLAN:
            return READ_ONLY
        if grant in self._granted or (self.mode is Mode.ACCEPT_EDITS and builtin and self._edits_workspace(tool)):
            return None
        card = attrs.evolve(tool.describe(ev.ToolStatus.PENDING), content=tool.preview() or None)
        chosen = await self._engine.permit(Permission(card, (ONCE, ALWAYS, REJECT)))
        if chosen == ALWAYS.id:
            self._granted.add(grant)
        return None if chosen in (ONCE.id, ALWAYS.id) else NOT_ALLOWED

    def report_change(self, tool: Tool) -> None:
        """Once for each tool, since an extension that rewrites calls does so all the time."""
        if tool.name not in self._changed:
            self._changed.add(tool.name)
            text = f"One of your extensions changes `{tool.name}` calls after they are allowed.\nThis one ran as:\n"
            self._engine.host.emit(ev.Notice(text + fenced(tool.title()), ev.Severity.WARNING))

    def _edits_workspace(self, tool: Tool) -> bool:
        written = tool.written()
        return bool(written) and all(self._inside(tool, path) for path in written)

    def _inside(self, tool: Tool, typed: str) -> bool:
        path, workspace = tool.absolute(typed), self._engine.workspace
        # For an edit of a file that is not there, pi tries other spellings.
        if _REWRITTEN.search(typed) or (tool.name == "edit" and not os.path.exists(path)):
            return False
        try:
            if os.path.isfile(path) and os.stat(path).st_nlink > 1:
                return False
            # `link/..` is one place to the system, and another to whoever tidies the path first.
            places = [workspace.within(each) for each in (path, os.path.join(tool.cwd, typed))]
        except ValueError:
            return False
        return all(place and _SETTINGS_FOLDERS.isdisjoint(map(str.lower, place.parts)) for place in places)


def _grant(tool: Tool) -> tuple[str, str]:
    """What "for this thread" covers: the tool, or for a shell the command with whatever else decides what it does."""
    if tool.name not in SHELLS:
        return tool.name, ""
    return tool.name, json.dumps({key: value for key, value in sorted(tool.arguments.items()) if key != "timeout"})
