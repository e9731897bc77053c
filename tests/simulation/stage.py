"""The real actors and engines of the simulation, with an editor and processes that a test may feed anything."""

import json
from collections import defaultdict

import trio
import trio.testing

from acptree.actors.session.config import SessionConfig
from acptree.conformance.schema.validate import envelope_problems, payload_problems
from acptree.supervision.actor import supervising
from tests.simulation.editors import Editor
from tests.simulation.storm import Storm, play


class Witness(Editor):
    """Checks only what holds whatever the input: one response each, no bug of ours, and the schema."""

    def __init__(self, world, version):
        self.heard = []
        super().__init__(world, version)

    async def send(self, frames):
        await trio.lowlevel.checkpoint()
        for frame in frames:
            self.world.checking(self._hear, json.loads(frame.decode()))

    def _hear(self, message):
        self.heard.append(message)
        assert "acptree hit a bug" not in json.dumps(message), message
        if "method" in message:
            checked = payload_problems(message, sender="agent", version=self.version, method=None, closed=True)
            assert not envelope_problems(message) + checked, f"{checked} in {message!r:.600}"
            self.questions += [message["id"]] if "id" in message else []
        elif type(message["id"]) is int and (asked := self.asked.get(message["id"])):
            assert asked.response is None, f"{asked.method} was answered twice"
            asked.response = message

    async def call(self, method, thread=None, text=None, **params):
        """The response, which must come within the silence limit and the time to stop."""
        asked = self.request(method, thread, text, **params)
        for seconds in (0.01, 1, 10, 100, 700):
            if asked.response is None:
                self.answer_questions()
                await trio.sleep(seconds)
        assert asked.response, f"{method} was never answered"
        return asked.response

    async def open(self, thread=None):
        if thread is None:
            return await self.call("session/new", cwd=str(self.world.folder))
        method, replay = ("session/load", {}) if self.version == 1 else ("session/resume", {"replayFrom": START})
        return await self.call(method, thread, cwd=str(self.world.folder), **replay)

    async def works(self, thread):
        name = self.world.new_name("p")
        heard = len(self.heard)
        response = await self.call("session/prompt", thread, f"{name}:answer")
        await trio.sleep(10)
        assert "result" in response and f"<{name}/2>" in json.dumps(self.heard[heard:]), response


START = {"type": "start"}


class Stage(Storm):
    def started(self, process):
        self.processes.append(process)
        process.questions = defaultdict(trio.Event)  # It is also answered what a test has asked in its name.

    async def run(self, scene):
        async with trio.open_nursery() as self.tasks, supervising("acptree", "stage") as self.root:
            self.serve(SessionConfig())
            editor = Witness(self, self.version)
            self.tasks.start_soon(self.service.attend, editor, "simulated", lambda: False)
            try:
                await scene(self, editor)
            except AssertionError as error:
                self.faults.append(str(error))
            editor.drop()


def faults_of(scene, seed):
    """What went wrong in `scene(stage, editor)`. The seed also picks the engine and the version of ACP."""
    stage = play(seed, Stage, scene)
    return [f"seed {seed}, {stage.engine}: {fault}" for fault in stage.faults]
