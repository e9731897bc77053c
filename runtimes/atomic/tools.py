"""How Atomic's tool calls differ from pi's. No I/O."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping

from acptree.protocol import diffs
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import fenced, is_path, title_from
from acptree.runtimes.atomic import hashline
from acptree.runtimes.pi_rpc.content import text_in
from acptree.runtimes.pi_rpc.tools import WHOLE_FILE_LIMIT, Tool, whole_or_excerpts

COPIED = "This is the output of a `read`. If Atomic recognises it, it writes the text that was read instead."

# The actions that only read.
_QUERIES = {
    "workflow": ("list", "get", "inputs", "models", "status", "stages", "stage", "transcript"),
    "subagent": ("list", "get", "status", "doctor"),
    "todo": ("list", "list-all", "get"),
    "intercom": ("list", "pending", "status"),
}
# The first reads what an earlier search has stored, and the second is how a stage hands in its result.
_READERS = ("get_search_content", "structured_output")
_BUILTIN_READERS = ("search", "ask_user_question")
# Atomic's `read` fetches these from the network.
_WEB_ADDRESS = re.compile(r"\s*(https?:|www\.)", re.IGNORECASE)
_RESOURCE = re.compile(r"(?!local://|file://)[a-z]+://", re.IGNORECASE)
# An entry of an archive, or a table, row or query of a database.
_PART_OF_FILE = re.compile(r"(.+?\.(?:zip|jar|tar|tgz|gz|sqlite3?|db3?))[:?].*", re.IGNORECASE | re.DOTALL)
_READ_OPTIONS = re.compile(r"(?::(?:raw|conflicts|L?\d[-+.,L\d]*))+\Z", re.IGNORECASE)
# Atomic splits one text into several paths at these, and takes quotes off each.
_BETWEEN_PATHS = re.compile(r"[;,\s]+")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_BATCH = re.compile(r"^Applied \d+ parallel edit calls", re.MULTILINE)
_STRIPPED = re.compile(r"wrote (\d+) bytes.*^Note: stripped copied hashline", re.DOTALL | re.MULTILINE)


class AtomicTool(Tool):
    @property
    def starts_subagents(self) -> bool:
        return self.name == "subagent"

    def _selector(self) -> str:
        """Return the `path` of a read or a write, which can name less than a file, or something else."""
        return (self.argument("path") or "") if self.name in ("read", "write") else ""

    def _is_file(self) -> bool:
        return not (_RESOURCE.match(self._selector()) or _PART_OF_FILE.fullmatch(self._selector()) or self._on_web())

    def _on_web(self) -> bool:
        return self.name == "read" and bool(_WEB_ADDRESS.match(self._selector()))

    def _sections(self) -> list[hashline.Section]:
        return hashline.sections(self.argument("input") or "") if self.name == "edit" else []

    def _edited(self, section: hashline.Section) -> str:
        """Return the file that an edit names.

        Atomic makes a path in the project relative first, after which a leading `~` or `@` has its meaning.
        """
        if os.path.isabs(section.path):
            return os.path.normpath(section.path).removeprefix(os.path.join(self.cwd, ""))
        return section.path

    def placed(self, path: str) -> str:
        return super().placed(_ODD_SPACE.sub(" ", re.sub("^local://|^@", "", path)))

    def paths(self) -> list[str]:
        sections = self._sections()
        if sections:
            return list(dict.fromkeys(self.absolute(self._edited(each)) for each in sections if each.path))
        selector = self._selector()
        if self._on_web() or _RESOURCE.match(selector):
            return []
        part = _PART_OF_FILE.fullmatch(selector)
        if part:
            return [self.absolute(part[1])]
        file = _READ_OPTIONS.sub("", selector) if self.name == "read" else ""
        if file:
            return [self.absolute(file)]
        return super().paths()

    def searched(self) -> list[str]:
        given = self.given("paths") if self.name in ("search", "find") else None
        texts = [each for each in (given if isinstance(given, list) else [given]) if isinstance(each, str)]
        selectors = [part.strip().strip("\"'") for text in texts for part in (text, *_BETWEEN_PATHS.split(text))]
        reads = [AtomicTool(self.id, "read", self.cwd, {"path": selector}) for selector in selectors]
        return [path for read in reads for path in read.paths()]

    def other_names(self) -> list[str]:
        # Atomic's own servers are reached through one tool, as SERVER_TOOL. Either part can have `_`, also for a `-`.
        called = self.argument("tool") if self.name == "mcp" else None
        if not called:
            return []
        readings = [(called[: gap.start()], called[gap.end() :]) for gap in re.finditer("[_-]", called)]
        readings += [(server.replace("_", "-"), tool) for server, tool in readings]
        named_server = self.argument("server")
        if named_server:
            readings.append((named_server, called))
        return [called, *(f"mcp__{server}__{tool}" for server, tool in readings)]

    def line(self) -> str | None:
        command = super().line()
        variables = self.given("env")
        if not (command and isinstance(variables, dict)):
            return command
        exports = [shlex.join(["export", f"{name}={value}"]) for name, value in variables.items()]
        return "\n".join([*exports, command])

    def folder(self) -> str:
        named = self.argument("cwd")
        return self.absolute(named) if named and is_path(named) else self.cwd

    def names_a_part(self) -> bool:
        return not self._is_file() or (self.name == "read" and bool(_READ_OPTIONS.search(self._selector())))

    def first_line(self) -> object:
        options = _READ_OPTIONS.search(self._selector()) if self.name == "read" and self._is_file() else None
        number = re.search(r"\d{1,9}", options[0]) if options else None
        return int(number[0]) if number else super().first_line()

    def harmless(self, *, builtin: bool) -> bool:
        if self.name in _QUERIES:
            return self.argument("action") in _QUERIES[self.name]
        if self._on_web():
            return False
        return super().harmless(builtin=builtin) or self.name in _READERS + _BUILTIN_READERS * builtin

    def written(self) -> list[str]:
        sections = self._sections()
        if not sections:
            # After a colon comes an entry of an archive or a row of a database, so the file is another.
            return [path for path in super().written() if ":" not in os.path.splitdrive(path)[1]]
        # The project has a second spelling if it is reached through a link, and Atomic shortens that one too.
        absolute = (path for path in map(self._edited, sections) if os.path.isabs(path))
        marked = any(re.search(r"[/\\](@|~[/\\])", path) for path in absolute)
        if marked or not all(each.plain for each in sections):
            return []
        return [path for each in sections for path in dict.fromkeys((each.path, self._edited(each)))]

    def preview(self, texts: Mapping[str, str | None]) -> tuple[str | ev.Diff, ...]:
        sections = self._sections()
        if sections:
            foreseen = [self._foresee(section, texts) for section in sections]
            diffs = tuple(diff for each in foreseen for diff in each)
            whole = all(foreseen) and len(sections) == len(self.paths())
            return diffs if whole else (fenced(self.argument("input") or ""),)
        if self.name == "write" and not self._is_file():
            return self.plain_arguments()
        rows = hashline.copied_rows(self.argument("content") or "") if self.name == "write" else None
        if rows is not None:
            path = "".join(self.paths())
            text = "".join(f"{row}\n" for row in rows)
            return *([ev.Diff(path, texts.get(path), text)] if rows else []), COPIED, *self.plain_arguments()
        return super().preview(texts)

    def _foresee(self, section: hashline.Section, texts: Mapping[str, str | None]) -> list[ev.Diff]:
        path = self.absolute(self._edited(section))
        text = texts.get(path)
        # With another tag, the line numbers are those of an older text.
        if text is None or hashline.tag_of(text) != section.tag:
            return []
        unended = "" if text[-1:] in ("", "\n") else "\n"
        lines = hashline.plain_lines(text + unended)
        hunks = section.hunks(dict(enumerate(lines)), len(lines))
        after = diffs.apply(hunks, text + unended) if hunks else None
        if after is None or not hunks:
            return []
        if len(text) > WHOLE_FILE_LIMIT:
            return diffs.excerpts(path, hunks)
        return [ev.Diff(path, text, re.sub(r"\r?\n\Z", "", after) if unended else after)]

    def title(self) -> str:
        if self.name == "workflow":
            words = (self.argument(name) for name in ("action", "workflow"))
            return title_from(" ".join(filter(None, (self.name, *words))))
        paths = self.given("paths")
        if self.name == "find" and paths:
            return f"find {title_from(', '.join(map(str, paths)) if isinstance(paths, list) else str(paths))}"
        selector = self._selector()
        if not self._is_file() or (self.name == "read" and _READ_OPTIONS.search(selector)):
            return f"{self.name} {selector.removeprefix(os.path.join(self.cwd, ''))}"
        return super().title()

    def saw(self, path: str, before: str | None, after: str | None, *, builtin: bool) -> None:
        if builtin and after is not None and self._is_file():
            if hashline.copied_rows(self.argument("content") or "") is not None:
                self.seen = tuple(whole_or_excerpts(ev.Diff(self.absolute(path), before, after)))
                self.after = after
        else:
            super().saw(path, before, after, builtin=builtin)

    def diffs(self, result: Json) -> Iterator[ev.Diff]:
        said = text_in(result)
        if self.name == "write" and not self._is_file():
            return
        stripped = _STRIPPED.search(said) if self.name == "write" else None
        if stripped:
            # The size that Atomic reports, in UTF-16 units, tells whether it ended the last line.
            text = "\n".join(hashline.copied_rows(self.argument("content") or "") or ())
            missing = int(stripped[1]) - len(text.encode("utf-16-le", "surrogatepass")) // 2
            if text and missing in (0, 1):
                before = self.before if isinstance(self.before, str) else None
                yield ev.Diff(self.paths()[0], before, f"{text}\n" if missing else text)
        elif _BATCH.search(said) and self._sections():
            yield from self._own_share(list(super().diffs(result)))
        else:
            yield from super().diffs(result)

    def _own_share(self, batch: list[ev.Diff]) -> Iterator[ev.Diff]:
        """Pick out the excerpts that are this call's.

        Atomic applies parallel edits of a file as one, and gives each of them the excerpts of them all.
        """
        for section in self._sections():
            path = self.absolute(self._edited(section))
            excerpts = [diff for diff in batch if diff.path == path]
            old = {
                at: line for each in excerpts for at, line in enumerate(diffs.lines_of(each.old or ""), each.line - 1)
            }
            hunks = section.hunks(old, None)
            if hunks:
                yield from diffs.excerpts(path, hunks)
            else:
                yield from excerpts
