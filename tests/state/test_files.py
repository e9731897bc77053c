"""Durable writes, as on macOS."""

import errno
import fcntl
import os
import stat
import sys

import pytest

from acptree.actors.session.idempotency import IdempotencyKeys
from acptree.state.files import write_private
from acptree.state.thread_state import ThreadState


@pytest.fixture
def flushes(monkeypatch, tmp_path):
    """What was flushed and how, on a Mac whose file system cannot fully flush a folder."""
    seen = []

    def kind(descriptor):
        return "folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "file"

    def control(descriptor, request):
        if request != fcntl.F_FULLFSYNC or kind(descriptor) == "folder":
            raise OSError(errno.ENOTSUP, "not supported")
        seen.append("full file")

    monkeypatch.setenv("ACPTREE_STATE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: seen.append(f"plain {kind(descriptor)}"))
    return seen


def test_a_durable_file_reaches_the_drive_with_its_name(flushes, tmp_path):
    write_private(tmp_path / "file", b"data", durable=True)
    assert flushes == ["full file", "plain folder"]


async def test_a_receipt_reaches_the_drive_before_its_prompt_is_sent(flushes):
    await IdempotencyKeys(lambda: ThreadState("pi", "thread")).sending("key")
    assert flushes == ["full file", "plain folder"]
