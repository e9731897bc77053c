"""A bug of ours, met while an engine's record is acted on, ends the turn as what it is."""

import pytest
import trio

from acptree.actors.session.features.limits import Limits
from acptree.protocol import events as ev
from tests.simulation.stage import faults_of


@pytest.mark.parametrize("seed", range(3), ids=lambda seed: f"engine {seed}")
def test_a_bug_of_ours_is_not_taken_for_a_bad_record(monkeypatch, seed):
    heard = []

    def broken(self, event):
        if isinstance(event, ev.ToolCall) and not event.status.final:
            raise KeyError("a bug")
        return (event,)

    async def scene(stage, editor):
        thread = (await editor.open())["result"]["sessionId"]
        monkeypatch.setattr(Limits, "event_passes", broken)
        editor.request("session/prompt", thread, "p:tool")
        await trio.sleep(60)
        heard.extend(editor.heard)

    faults_of(scene, seed)
    assert "a bug of its own" in str(heard)
