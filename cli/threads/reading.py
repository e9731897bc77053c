"""`acptree threads show` and `search`, which read what is stored and start no engine."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import attrs

from acptree.cli import listing
from acptree.cli.threads import engines, rows
from acptree.protocol.conversation import Entry, Who, as_markdown, last_turn
from acptree.protocol.jsonrpc.framing import Json, whole_characters
from acptree.protocol.text import printable
from acptree.runtimes.interface.conversations import Conversations
from acptree.runtimes.registry import ENGINES, spec_of
from acptree.state.files import passing_over_unreadable
from acptree.state.summaries import UNFINISHED, Summary, summarised, turn_in, turns_of
from acptree.state.thread_state import Kind

AROUND_A_MATCH = 80  # characters
_UNESCAPED = re.compile(r'[^\x00- "\\/\ud800-\udfff]+')
_ESCAPED_LETTER = re.compile(rb"\\u(?!00[01])")
NOT_WHOLE = "turns of this thread are left out, since only its agent has those from before acptree stored them."


def _conversations(label: str) -> Conversations | None:
    name = engines.engine_named(label)
    runtime = engines.runtime_of(name) if name and spec_of(name).has_readable_threads else None
    return runtime.conversations if runtime else None


def conversation(row: Json) -> list[Entry]:
    """Return a thread's conversation, with the cause of each failure."""
    turns = turns_of(rows.state_of(row))
    own = _conversations(row["engine"])
    entries = _with_failures(own.read(row["id"]), turns) if own else [each for turn in turns for each in turn]
    if row["error"] == UNFINISHED:
        entries.append(Entry(Who.FAILURE, UNFINISHED))
    return entries


def _with_failures(entries: list[Entry], failed: list[list[Entry]]) -> list[Entry]:
    """Put each failure at the end of the turn with its prompt, unless the engine has stored it there itself."""
    starts = [at for at, each in enumerate(entries) if each.who is Who.USER]
    turns = [entries[start:end] for start, end in zip([0, *starts], [*starts, len(entries)], strict=True)]
    before = len(turns)
    for *prompts, failure in reversed(failed):
        own = (at for at in reversed(range(before)) if prompts and turns[at][:1] and _is_same(turns[at][0], prompts[0]))
        at = next(own, None)
        if at is None:
            continue  # An undo has taken that turn back, or its prompt never got in.
        before = at
        cause = failure.text.partition("\n")[0]
        turns[at] = [*(each for each in turns[at] if each.who is not Who.AGENT or cause not in each.text), failure]
    return [each for turn in turns for each in turn]


def _is_same(stored: Entry, sent: Entry) -> bool:
    return stored.text.split()[:20] == sent.text.split()[:20]


def show(row: Json, *, as_json: bool) -> int:
    entries = conversation(row)
    summary = Summary.of(rows.state_of(row))
    if as_json:
        print(json.dumps({**rows.for_people([row])[0], "entries": [attrs.asdict(each) for each in entries]}))
    elif entries:
        text = as_markdown(entries)
        sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else whole_characters(text)).encode())
    if not (_conversations(row["engine"]) or (summary and summary.is_whole)):
        print(f"acptree threads: {'earlier' if entries else 'all'} {NOT_WHOLE}", file=sys.stderr)
    elif not entries:
        print("acptree threads: no conversation of this thread's could be found.", file=sys.stderr)
    if row["state"] in ("working", "waiting"):
        print("acptree threads: a turn is under way, and may not be shown whole.", file=sys.stderr)
    return 0 if entries else 1


def show_last_turn(row: Json) -> None:
    """Print the last turn of a thread whose engine is not running, and so cannot replay it."""
    entries = last_turn(conversation(row))
    if entries:
        print(printable(as_markdown(entries)), flush=True)


class Search:
    """Finds a line that has all of some words, in any letter case."""

    def __init__(self, words: list[str]) -> None:
        import stringzilla  # type: ignore[import-not-found]  # `show` and `land` do not wait for it.

        self._words = [word.casefold() for word in words]
        # The longest part that JSON does not escape, by which most files and records are passed over unparsed.
        self._clue = max(_UNESCAPED.findall(" ".join(self._words)), key=len, default="").encode()
        self._find = stringzilla.find
        self._find_in_any_case = stringzilla.utf8_uncased_search

    def _next_clue(self, data: bytes, start: int) -> int:
        return int(self._find_in_any_case(data, self._clue, start)) if self._clue else start

    def _next_escape(self, data: bytes, start: int) -> int:
        """Find a character that is spelt by its number, as a program other than pi may have written any letter."""
        first = self._find(data, b"\\u", start)
        found = _ESCAPED_LETTER.search(data, first) if first >= 0 else None
        return found.start() if found else -1

    def _records(self, data: bytes) -> Iterator[bytes]:
        """Yield the records that may have the words."""
        for find in (self._next_clue, self._next_escape):
            at = find(data, 0)
            while 0 <= at < len(data):
                end = data.find(b"\n", at)
                end = len(data) if end < 0 else end
                yield data[data.rfind(b"\n", 0, at) + 1 : end]
                at = find(data, end + 1)

    def line_in(self, file: str | Path, said_in: Callable[[bytes], Iterable[Entry]]) -> str | None:
        with open(file, "rb", buffering=0) as opened:
            data = opened.readall()
        for record in self._records(data):
            for entry in said_in(record):
                for line in entry.text.split("\n") if entry.who in (Who.USER, Who.AGENT) else ():
                    if all(word in line.casefold() for word in self._words):
                        return self._excerpt(line)
        return None

    def _excerpt(self, line: str) -> str:
        start = max(0, line.casefold().find(self._words[0]) - AROUND_A_MATCH)
        end = start + 2 * AROUND_A_MATCH + len(self._words[0])
        return ("…" if start else "") + line[start:end].strip() + ("…" if end < len(line) else "")

    def matches(self) -> Iterator[Json]:
        readable = [name for name in ENGINES if spec_of(name).has_readable_threads]
        for name in readable:
            own = _conversations(name)
            for file in own.files() if own else ():
                with passing_over_unreadable():
                    assert own
                    line = self.line_in(file, own.said_in)
                    thread = own.thread_in(file) if line else None
                    if thread:
                        row = rows.stored_row(thread, name, name)
                        summary = Summary.of(rows.state_of(row))
                        yield (rows.summary_row(rows.state_of(row), summary) if summary else row) | {"line": line}
        for stored in summarised(without=readable):
            with passing_over_unreadable():
                line = self.line_in(stored.path(Kind.TURNS), turn_in)
                summary = Summary.of(stored) if line else None
                if summary:
                    yield rows.summary_row(stored, summary) | {"line": line}


def print_matches(found: list[Json], *, as_json: bool) -> int:
    shown = sorted(rows.for_people(found), key=lambda row: -(row["updated"] or 0))
    short = listing.short_ids([row["id"] for row in shown])
    if as_json:
        print(json.dumps(shown))
    for row in () if as_json else shown:
        about = "  ".join(map(listing.one_line, (short[row["id"]], row["name"] or row["title"] or "", row["engine"])))
        print(f"{about}\n    {listing.one_line(row['line'])}")
    if not shown:
        print("acptree threads: no thread has a line with all of those words.", file=sys.stderr)
    return 0 if shown else 1
