"""Which of our notes on threads are forgotten in time."""

import os

import pytest

from acptree.state.notes import UNUSED_SECONDS, Note, Notes
from acptree.state.thread_state import Kind, ThreadState

STATE = ThreadState("pi", "t")


@pytest.fixture
def notes(monkeypatch, tmp_path):
    monkeypatch.setenv("ACPTREE_STATE_DIR", str(tmp_path))
    return Notes("pi")


def write_long_ago(notes, **fields):
    notes.write(Note("t", "/p", **{"file": "/none", **fields}))
    STATE.write(Kind.MODE, {"mode": "plan"})
    then = notes.written("t") - UNUSED_SECONDS - 1
    os.utime(STATE.path(Kind.NOTE), (then, then))


def test_a_thread_that_never_had_a_prompt_leaves_no_file(notes, tmp_path):
    write_long_ago(notes, unused=True)
    notes.prune()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_recent_thread_can_still_be_loaded(notes):
    notes.write(Note("t", "/p", "/none", unused=True))
    notes.prune()
    assert notes.find("t")


@pytest.mark.parametrize(
    "fields", [{"title": "Named"}, {"file": __file__}, {"leaf": "a"}], ids=["named", "saved", "used"]
)
def test_a_thread_that_has_something_is_kept(notes, fields):
    write_long_ago(notes, unused=True, **fields)
    notes.prune()
    assert notes.find("t")


def test_an_open_thread_is_kept(notes):
    write_long_ago(notes, unused=True)
    with notes.claim("t"):
        notes.prune()
    assert notes.find("t")


def test_an_older_note_without_a_file_goes(notes):
    write_long_ago(notes)
    notes.prune()
    assert notes.find("t") is None


@pytest.mark.parametrize("file", ["", "/container/sessions/project/t.jsonl"], ids=["in a database", "in a container"])
def test_a_thread_in_a_store_that_cannot_be_seen_is_kept(notes, file):
    write_long_ago(notes, file=file)
    notes.prune()
    assert notes.find("t")


def test_a_thread_whose_file_may_come_back_keeps_its_mode(notes):
    write_long_ago(notes)
    notes.prune()
    assert STATE.read(Kind.MODE)["mode"] == "plan"
