"""What pi will read from a session file that has been damaged, or that others have written to."""

import json

import pytest

from acptree.runtimes.pi import reopening, session_files
from acptree.state.notes import Note
from tests.runtimes.pi_rpc.test_translator import rows

HEADER = '{"type":"session","version":3,"id":"t","cwd":"/p"}\n'


def line(key, parent, **fields):
    return json.dumps({"type": "message", "id": key, "parentId": parent, **fields}, separators=(",", ":")) + "\n"


def half(key, parent):
    return line(key, parent)[:20]


def undo(key, parent):
    return line(key, parent, type="custom", customType="acptree", data={"place": parent})


def result(key, parent):
    return line(key, parent, message={"role": "toolResult"})


A = line("a", None)
B = line("b", "a")

# The file, the entry at which the thread stood, the messages that pi will have, and the warning.
FILES = {
    "whole": (HEADER + A + B, "b", "ab", None),
    "from before leaves were noted": (HEADER + A + B + line("x", "a"), None, "ax", None),
    "half a line at the end": (HEADER + A + B + half("c", "b"), "b", "ab", None),
    "an entry glued to half a line": (HEADER + A + half("x", "a") + B + line("c", "b"), None, "abc", None),
    "a line lost": (HEADER + A + "\0\0\0\n" + line("c", "b"), "c", "ac", reopening.GAPS),
    "a call lost": (HEADER + A + result("c", "b") + result("d", "c") + line("e", "d"), "e", "ae", reopening.GAPS),
    "a gap that would close a circle": (HEADER + line("a", "b") + line("b", "x"), None, "b", None),
    "the end lost": (HEADER + A, "b", "a", reopening.END_LOST),
    "the beginning lost": (B + line("c", "b"), "c", "bc", reopening.BEGINNING_LOST),
    "empty": ("", None, "", reopening.BEGINNING_LOST),
    "a terminal has gone on": (HEADER + A + B + line("c", "b"), "b", "abc", None),
    "a stale terminal": (HEADER + A + B + line("x", "a"), "b", "ab", reopening.DIVERGED),
    "both terminals": (HEADER + A + B + line("c", "b") + line("x", "a"), "b", "abc", reopening.DIVERGED),
    "a stale terminal's note": (HEADER + A + B + line("x", "a", type="custom"), "b", "ab", None),
    "a terminal that missed only a setting": (HEADER + A + line("s", "a", type="model_change") + B, "s", "ab", None),
    "an undo after the leaf was noted": (HEADER + A + B + undo("u", "a"), "b", "a", None),
    "a terminal that missed an undo": (HEADER + A + B + undo("u", "a") + line("c", "b"), "u", "a", reopening.DIVERGED),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "thread.jsonl"


def reopen(path, leaf):
    return reopening.reopen(Note("t", "/p", str(path), leaf=leaf))


@pytest.mark.parametrize(("content", "leaf", "kept", "warning"), rows(FILES))
class TestAFile:
    def test_gives_pi_the_threads_own_messages(self, path, content, leaf, kept, warning):
        path.write_text(content)
        reopen(path, leaf)
        branch = session_files.current_branch(str(path))
        assert "".join(entry["id"] for entry in branch if entry["type"] == "message") == kept

    def test_is_reported_if_something_is_missing(self, path, content, leaf, kept, warning):
        path.write_text(content)
        assert reopen(path, leaf).warnings == ([warning.format(path)] if warning else [])

    def test_loses_no_byte(self, path, content, leaf, kept, warning):
        path.write_text(content)
        reopen(path, leaf)
        assert content in path.read_text()

    def test_is_reported_once(self, path, content, leaf, kept, warning):
        path.write_text(content)
        assert reopen(path, reopen(path, leaf).leaf).warnings == []


def test_a_first_turn_that_was_cut_off_is_not_displaced_by_a_stale_terminal(path):
    path.write_text(HEADER + A + B + line("x", "a"))
    found = reopening.reopen(Note("t", "/p", str(path), unused=True))
    branch = session_files.current_branch(str(path))
    assert [entry["id"] for entry in branch if entry["type"] == "message"] == ["a", "b"]
    assert found.warnings == [reopening.DIVERGED]
