"""An editor that lives in memory. It checks each message as it arrives."""

import json
import re
from collections import defaultdict

import trio

from acptree.supervision.watched import Watched
from tests.simulation.processes import PIECES


class Asked:
    def __init__(self, editor, method, thread, text=None):
        self.editor = editor
        self.method = method
        self.thread = thread
        self.text = text
        self.name = text and text.partition(":")[0]
        self.response = None
        self.outcome = None  # of a prompt: a stop reason, or an error object


class Editor:
    """It is also the adapter's Transport."""

    def __init__(self, world, version):
        self.world = world
        self.version = version
        self.asked = {}
        self.questions = []
        self.dropped = False
        self.deaf = None
        self.seen = defaultdict(list)  # the pieces of each answer, since its thread was last loaded
        self._running = defaultdict(list)  # by thread: the v2 prompts that wait for idle
        self._unread = []
        self._posts = Watched()
        info = {"name": "sim", "version": "1"}
        self.request("initialize", None, protocolVersion=version, **{"info" if version == 2 else "clientInfo": info})

    async def receive(self):
        await trio.lowlevel.checkpoint()
        await self._posts.until(lambda: self._unread)
        frames = self._unread
        self._unread = []
        return [] if self.dropped else frames

    def _post(self, frame):
        self._unread.append(frame)
        self._posts.changed()

    async def send(self, frames):
        await trio.lowlevel.checkpoint()
        if self.deaf is not None:
            await self.deaf.wait()
        if self.dropped:
            raise trio.BrokenResourceError
        for frame in frames:
            self.world.log.append(f"{trio.current_time():.3f} v{self.version} <- {frame[:260].decode()}")
            self.world.checking(self._hear, json.loads(frame))

    def write(self, frame):
        self.world.log.append(f"{trio.current_time():.3f} v{self.version} -> {frame.decode(errors='replace')}")
        self._post(frame)

    def post(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def request(self, method, thread, text=None, **params):
        asked = self.asked[len(self.asked)] = Asked(self, method, thread, text)
        self.world.requests.append(asked)
        params |= {"sessionId": thread} if thread else {}
        params |= {"prompt": [{"type": "text", "text": text}]} if text else {}
        self.post(id=len(self.asked) - 1, method=method, params=params)
        return asked

    def drop(self):
        self.dropped = True
        self.listen()
        self._post(b"")

    def listen(self):
        if self.deaf is not None:
            self.deaf.set()
        self.deaf = None

    def answer_questions(self):
        while self.questions:
            self.post(id=self.questions.pop(), result={"outcome": {"outcome": "selected", "optionId": "yes"}})

    def _loading(self, thread):
        loads = (each for each in self.asked.values() if each.method in ("session/load", "session/resume"))
        return any(each.thread == thread and not each.response for each in loads)

    def _hear(self, message):
        match message:
            case {"method": "session/update", "params": {"sessionId": thread, "update": update}}:
                self._update(thread, update)
            case {"method": _, "id": question}:
                self.questions.append(question)
            case {"id": int(number)}:
                self._response(self.asked[number], message)

    def _update(self, thread, update):
        if update["sessionUpdate"] == "agent_message_chunk":
            for name, piece in re.findall(r"<(\w+)/(\d)>", update["content"]["text"]):
                assert self.world.owners[name] == thread, f"{name} showed in {thread}"
                if not self._loading(thread):
                    prompt = self.world.prompts.get(name)
                    assert not (prompt and prompt.editor is self and prompt.outcome), f"{name} went on after its end"
                    assert int(piece) not in self.seen[name], f"a piece of {name} came twice"
                    self.seen[name].append(int(piece))
        elif update.get("state") == "idle" and "stopReason" in update:
            while self._running[thread]:
                self._ended(self._running[thread].pop(), update.get("error") or update["stopReason"])

    def _response(self, asked, response):
        assert asked.response is None, f"{asked.method} was answered twice"
        asked.response = response
        result = response.get("result", {})
        assert response.get("error", {}).get("data", {}).get("errorType") != "internal", response
        if asked.method == "session/new" and result:
            self.world.threads.append(result["sessionId"])
            asked.thread = result["sessionId"]
        elif "messageId" in result:
            self._running[asked.thread].append(asked)
        elif asked.text:
            self._ended(asked, response.get("error") or result["stopReason"])

    def _ended(self, prompt, outcome):
        prompt.outcome = outcome
        if outcome == "end_turn" and not prompt.text.startswith("/") and prompt.thread not in self.world.handed_over:
            assert prompt.name in self.world.completed, (
                f"{prompt.name} ended normally, and its engine never finished it"
            )
            assert self.seen[prompt.name] == list(range(PIECES)), f"{prompt.name} ended before its last update"
