"""A thread's way to the journal."""

from types import SimpleNamespace

import pytest
import trio

from acptree.actors.session.features.files.access import JournalAccess
from acptree.protocol.jsonrpc.errors import Failure


@pytest.mark.parametrize("was_used", [False, True])
def test_work_that_comes_after_the_close_opens_no_journal(tmp_path, monkeypatch, was_used):
    monkeypatch.setenv("ACPTREE_STATE_DIR", str(tmp_path / "state"))
    workspace = SimpleNamespace(cwd=str(tmp_path / "project"), extra_directories=())
    thread = SimpleNamespace(
        config=SimpleNamespace(env={"HOME": str(tmp_path / "home")}),
        stored=SimpleNamespace(journal_name="thread"),
        engine=SimpleNamespace(workspace=workspace, own_paths=()),
    )
    access = JournalAccess(thread)

    async def use_late():
        if was_used:
            await access.use(lambda journal: None)
        await access.close(60)
        with pytest.raises(Failure, match="stopped"):
            await access.use(lambda journal: None)

    trio.run(use_late)
    assert not access.is_open
