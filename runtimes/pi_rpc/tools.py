"""How one tool call looks: its title, kind and files, its command output, and its diff. No I/O."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from attrs import define, frozen

from acptree.protocol import diffs
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import fenced, without_escapes
from acptree.protocol.titles import title_of
from acptree.runtimes.interface import sandbox
from acptree.runtimes.pi_rpc.content import blocks_in, text_in
from acptree.runtimes.pi_rpc.paths import placed

SHELLS = ("bash", "powershell")
KINDS = {
    **dict.fromkeys(SHELLS, ev.ToolKind.EXECUTE),
    **dict.fromkeys(("edit", "write"), ev.ToolKind.EDIT),
    **dict.fromkeys(("grep", "find", "search", "code_search"), ev.ToolKind.SEARCH),
    **dict.fromkeys(("read", "ls"), ev.ToolKind.READ),
    **dict.fromkeys(("web_search", "fetch_content"), ev.ToolKind.FETCH),
}

READERS = ("read", "grep", "find", "ls", "tool_search")

# Past this an edit is shown as excerpts, so that a small change to a huge file stays small.
WHOLE_FILE_LIMIT = 1 << 20
# Results that are still growing are sent whole each time, so only their end is.
PROGRESS_TAIL = 4_000

UNSEEN_FILE = "This replaces a file whose present text cannot be shown."

_STATUS_LINE = re.compile(r"(?:^|\n\n)(Command (?:exited with code (-?\d+)|aborted|timed out .*|terminated .*))\Z")


@frozen
class Spilled:
    """A command's output has outgrown the engine's window. All of it is in the file at `path`."""

    id: str
    path: str
    shown: int  # characters already sent
    finished: bool


@define
class Tool:
    id: str
    name: str
    cwd: str
    arguments: Any = None
    # The file's text just before the call: None if there was no file, and False if it is not known.
    before: str | bool | None = False
    after: str | None = None
    seen: tuple[ev.Diff, ...] = ()  # how its files were seen to change, where the call and its result do not say
    origin: str | None = None  # a sentence on who makes the call, if that is not the thread's own agent
    subagent: ev.Subagent | None = None  # the one that makes it, if that is shown as a session
    typed: Json | None = None  # the model's own arguments, if an extension has changed them
    shell: str | None = None  # the one that the user has chosen for commands, if any
    output: str = ""
    spill: str | None = None

    def given(self, name: str) -> Any:
        """Return an argument, in whatever shape the model gave it."""
        return self.arguments.get(name) if isinstance(self.arguments, dict) else None

    def argument(self, name: str) -> str | None:
        value = self.given(name)
        return value if isinstance(value, str) and value else None

    @property
    def starts_subagents(self) -> bool:
        """Return whether the call starts sessions that may not load our extension."""
        return False

    def placed(self, path: str) -> str:
        return placed(self.cwd, path)

    def absolute(self, path: str) -> str:
        return os.path.normpath(self.placed(path))

    def saw(self, path: str, before: str | None, after: str | None, *, builtin: bool) -> None:
        """Take in what became of a file. pi's own tools do as they are told, so there another call has changed it."""
        if not builtin and all(diff.path != self.absolute(path) for diff in self.seen):
            self.seen += tuple(whole_or_excerpts(ev.Diff(self.absolute(path), before, after or "")))

    def paths(self) -> list[str]:
        path = self.argument("path") if self.name in KINDS else None
        return [self.absolute(path)] if path else []

    def searched(self) -> list[str]:
        """Return every path that the call may be told to search, besides its `paths`."""
        return []

    def other_names(self) -> list[str]:
        """Return the names by which a rule may know the tool that this call is passed on to."""
        return []

    def line(self) -> str | None:
        """Return all that a shell's call has the shell do."""
        return self.argument("command")

    def folder(self) -> str:
        """Return where the call's command begins."""
        return self.cwd

    def harmless(self, *, builtin: bool) -> bool:
        """Return whether the call is known to change nothing."""
        return builtin and self.name in READERS

    def written(self) -> list[str]:
        """Return the files that the call changes, as the model typed them. There are none unless every one is known."""
        path = self.argument("path")
        return [path] if path and self.name in ("edit", "write") else []

    def preview(self, texts: Mapping[str, str | None]) -> tuple[str | ev.Diff, ...]:
        """Return what the call would do to the files with these texts, for whoever is asked.

        A command is its own title.
        """
        path = next(iter(self.paths()), "")
        before = texts.get(path)
        # A replacement for a tool can take further arguments, which a diff would hide.
        match self.name, self.arguments:
            case name, {"command": str(), **rest} if name in SHELLS and set(rest) <= {"timeout"}:
                return ()
            case "write", {"path": _, "content": str(content), **rest} if path and not rest:
                return ev.Diff(path, before, content), *([] if path in texts else [UNSEEN_FILE])
            case "edit", {"path": _, "edits": list(edits), **rest} if path and not rest:
                changes = list(_replacements(path, edits))
                if changes and len(changes) == len(edits) and all(len(edit) == 2 for edit in edits):
                    whole = _applied(path, before, changes) if before and len(before) <= WHOLE_FILE_LIMIT else None
                    return (whole,) if whole else tuple(changes)
        return self.plain_arguments()

    def plain_arguments(self) -> tuple[str]:
        return (fenced(json.dumps(self.arguments, indent=2, ensure_ascii=False)),)

    def title(self) -> str:
        if self.name in SHELLS:
            return self.argument("command") or self.name
        if self.name.startswith("mcp__"):
            return ": ".join(self.name.split("__", 2)[1:])
        if self.name not in KINDS:
            return title_of(self.name, self.arguments)
        inside = os.path.join(self.cwd, "")
        subject = self.argument("pattern") or self.argument("query") or self.argument("url")
        subject = subject or ", ".join(path.removeprefix(inside) for path in self.paths())
        return f"{self.name} {' '.join(subject.split())[:200]}" if subject else self.name

    def names_a_part(self) -> bool:
        """Return whether the path of a read or a write stands for less than a whole file."""
        return False

    def first_line(self) -> object:
        return self.given("offset")

    def describe(self, status: ev.ToolStatus) -> ev.ToolCall:
        offset = self.first_line()
        title = self.title()
        line = offset if type(offset) is int and 0 < offset < 1 << 31 else None
        return ev.ToolCall(
            self.id,
            status,
            title,
            self.name,
            KINDS.get(self.name, ev.ToolKind.OTHER),
            locations=tuple(ev.Location(path, line) for path in self.paths()) or None,
            input=self.arguments,
            terminal=ev.Terminal(title, self.cwd) if self.name in SHELLS else None,
            subagent=self.subagent,
        )

    def progress(self, partial: Json) -> Iterator[ev.Event | Spilled]:
        text = text_in(partial)
        match partial:
            case _ if self.name not in SHELLS:
                if text:
                    yield ev.ToolCall(self.id, content=(self.shown(text[-PROGRESS_TAIL:]),))
            case {"details": {"fullOutputPath": str(path)}}:
                self.spill = path
                yield Spilled(self.id, path, len(self.output), finished=False)
            case _ if not _detail(partial, "truncation"):
                yield from self._more_output(text)

    def _more_output(self, everything: str) -> Iterator[ev.Event]:
        if everything.startswith(self.output):
            more = everything[len(self.output) :]
        else:
            more = "" if self.output.startswith(everything) else f"\n[output left out]\n{everything}"
        if more:
            self.output = everything
            yield ev.TerminalOutput(self.id, more)

    def finish(self, result: Json, *, failed: bool = False) -> Iterator[ev.Event | Spilled]:
        failed = failed or result.get("isError") is True
        status = ev.ToolStatus.FAILED if failed else ev.ToolStatus.COMPLETED
        if self.name in SHELLS:
            yield from self._finish_command(result, status)
            return
        diffs = () if failed else self.seen or tuple(self.diffs(result))
        if diffs:
            line = _detail(result, "firstChangedLine")
            first = (ev.Location(diffs[0].path, max(line, diffs[0].line)),) if type(line) is int and line > 0 else ()
            others = (ev.Location(path) for path in dict.fromkeys(d.path for d in diffs) if path != diffs[0].path)
            yield ev.ToolCall(self.id, status, content=diffs, locations=(*first, *others) if first else None)
        else:
            blocks = blocks_in(result)
            yield ev.ToolCall(
                self.id, status, content=tuple(self.shown(b) if isinstance(b, str) else b for b in blocks)
            )

    def shown(self, text: str) -> str:
        return fenced(without_escapes(text))

    def _finish_command(self, result: Json, status: ev.ToolStatus) -> Iterator[ev.Event | Spilled]:
        text, mark, refusals = text_in(result).partition(f"\n\n{sandbox.NOTE}")
        note = self.shown(mark.strip() + refusals) if mark else None
        code = 0 if status is ev.ToolStatus.COMPLETED else _detail(result, "exitCode")
        ending = _STATUS_LINE.search(text) if code != 0 else None
        if ending:
            text = text[: ending.start()]
            if ending[2]:
                code = int(ending[2])
            else:
                note = ending[1]
        elif code is None and not (self.output or self.spill):
            # It never ran: it was blocked, or its arguments were invalid.
            note = self.shown(text)
            text = ""
        if self.spill:
            yield Spilled(self.id, self.spill, len(self.output), finished=True)
        elif text != "(no output)":
            yield from self._more_output(text)
        yield ev.TerminalExit(self.id, code if type(code) is int and code >= 0 else None)
        yield ev.ToolCall(self.id, status, content=(note,) if note else None)

    def diffs(self, result: Json) -> Iterator[ev.Diff]:
        paths = self.paths()
        content = self.given("content")
        patch = _detail(result, "patch")
        if self.name == "write" and paths and isinstance(content, str):
            self.after = content
            yield ev.Diff(paths[0], self.before if isinstance(self.before, str) else None, content)
        elif self.name == "edit" and isinstance(patch, str):
            for name, hunks in diffs.read_patch(patch).items():
                path = paths[0] if self.argument("path") else self.absolute(name)
                before = self.before if isinstance(self.before, str) and len(self.before) <= WHOLE_FILE_LIMIT else None
                self.after = None if before is None else diffs.apply(hunks, before)
                if self.after is None:
                    yield from diffs.excerpts(path, hunks)
                else:
                    yield ev.Diff(path, before, self.after)
        elif self.name == "edit" and paths:
            # Threads from before pi reported patches.
            yield from _replacements(paths[0], self.given("edits") or [self.arguments])


def whole_or_excerpts(diff: ev.Diff) -> list[ev.Diff]:
    if diff.old is None or len(diff.old) <= WHOLE_FILE_LIMIT:
        return [diff]
    files = diffs.read_patch(diffs.git_patch(diff))
    return diffs.excerpts(diff.path, [hunk for hunks in files.values() for hunk in hunks])


def _replacements(path: str, edits: list[Any]) -> Iterator[ev.Diff]:
    for edit in edits:
        match edit:
            case {"oldText": str(old), "newText": str(new)}:
                yield ev.Diff(path, old, new)


def _applied(path: str, before: str, changes: list[ev.Diff]) -> ev.Diff | None:
    """Return the change to the whole file, if each old text stands in it exactly once. pi also takes looser matches."""
    pieces = []
    done = 0
    for change in sorted(changes, key=lambda each: before.find(each.old or "")):
        if not change.old or before.count(change.old) != 1:
            return None
        start = before.index(change.old)
        if start < done:
            return None
        pieces += [before[done:start], change.new]
        done = start + len(change.old)
    return ev.Diff(path, before, "".join([*pieces, before[done:]]))


def _detail(result: Json, name: str) -> Any:
    details = result.get("details")
    return details.get(name) if isinstance(details, dict) else None
