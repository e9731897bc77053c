"""How long a durable thread outlives its editor, on the simulation's clock."""

import trio

from acptree.actors.session.config import SessionConfig, durable
from tests.simulation.stage import Stage
from tests.simulation.storm import play


class Sleepy(Stage):
    def serve(self, config):
        super().serve(durable(SessionConfig(grace=900, idle_timeout=120)))


def test_falling_asleep_does_not_begin_the_grace_time_again():
    async def scene(stage, editor):
        await editor.works((await editor.open())["result"]["sessionId"])
        [session] = stage.sessions.open_ones()
        editor.drop()
        await trio.sleep(890)
        assert session.thread.activity == "asleep"
        await trio.sleep(20)
        assert stage.sessions.open_ones() == []

    assert play(0, Sleepy, scene).faults == []
