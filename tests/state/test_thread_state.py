"""Every kind of a thread's stored state is copied and deleted in one place."""

import pytest

from acptree.state.thread_state import Kind, ThreadState


@pytest.fixture
def stored(monkeypatch, tmp_path):
    monkeypatch.setenv("ACPTREE_STATE_DIR", str(tmp_path))
    stored = ThreadState("pi", "a/../thread")
    for kind in Kind:
        stored.write(kind, {"of": kind.name})
    return stored


def test_a_deleted_thread_leaves_no_file(stored, tmp_path):
    stored.delete()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_fork_gets_the_mode_and_not_the_idempotency_keys(stored):
    fork = ThreadState("pi", "fork")
    stored.copy_to(fork)
    assert fork.read(Kind.MODE)["of"] == "MODE"
    assert not fork.path(Kind.IDEMPOTENCY_KEYS).exists()


def test_a_fork_keeps_what_it_has_already(stored):
    fork = ThreadState("pi", "fork")
    fork.write(Kind.MODE, {"of": "its own"})
    stored.copy_to(fork)
    assert fork.read(Kind.MODE)["of"] == "its own"
