"""Engines that live in memory. A prompt's text, "NAME:BEHAVIOUR", says what its turn does."""

import json
from types import SimpleNamespace

import trio
import trio.testing

from acptree.supervision.actor import ChildSpec
from acptree.supervision.policy import TEMPORARY
from acptree.supervision.process.keeper_client import Exit

BEHAVIOURS = ["answer"] * 6 + ["ask", "tool", "fail", "stall", "deaf", "crash"]
PIECES = 3


class Process:
    """Stands in for a Child. `world` is told of each start, prompt and finished turn."""

    def __init__(self, world, parent, name, launch):
        self.world = world
        self.parent = parent
        self.launch = launch
        self.spawned = SimpleNamespace(launch=launch)
        self.stdin, self._input = trio.testing.memory_stream_one_way_pair()
        self._output, self.stdout = trio.testing.memory_stream_one_way_pair()
        self.exit = None
        self.stderr_tail = ""
        self.thread = None
        self.was_cut_short = False
        self.on_stderr = lambda lines: None
        self.thawed = trio.Event()
        self._ended = trio.Event()
        self._life = trio.CancelScope(shield=True)
        self.thawed.set()
        self.work = None  # the cancel scope of the turn under way
        self.questions = {}
        self.actor = parent.start(ChildSpec("process", name, self._run, TEMPORARY))
        world.started(self)

    async def wait(self):
        await self._ended.wait()
        return self.exit

    def hold(self, path):
        """An engine in memory cannot outlive its adapter, so there is nothing to hold."""

    def kill(self):
        self.exit = self.exit or Exit(signal="SIGKILL")
        self._life.cancel()

    async def stop(self, reason):
        await self.actor.stop(reason)

    async def _run(self, actor):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._live)
            try:
                await trio.sleep_forever()
            finally:
                self._life.relative_deadline = 0.04 if self.thawed.is_set() else 3

    async def _live(self):
        with self._life:
            async with trio.open_nursery() as self.tasks:
                await trio.sleep(self.world.dice.choice([0, 0.5]))
                if self.world.start_fails(self):
                    self.kill()
                    await trio.sleep_forever()
                rest = b""
                async for data in self._input:
                    *lines, rest = (rest + data).split(b"\n")
                    for line in lines:
                        await self.pause(0)
                        self.hear(json.loads(line))
        self.exit = self.exit or Exit(code=0)
        self._output.close()
        self._ended.set()

    async def pause(self, *seconds):
        seconds = self.world.dice.choice(seconds)
        if seconds:
            await trio.sleep(seconds)
        while not self.thawed.is_set():
            await self.thawed.wait()

    def write(self, line):
        if self.exit is None:
            self.stdout.put_data(line + b"\n")

    def say(self, **message):
        self.write(json.dumps(message, separators=(",", ":")).encode())

    def begin(self, text):
        """Start a turn, for a prompt or for none."""
        name, _, behaviour = text.partition(":")
        self.work = trio.CancelScope()
        self.deaf = behaviour == "deaf"
        self.tasks.start_soon(self._turn, self.work, name, behaviour)

    def abort(self):
        if self.work and not self.deaf:
            self.work.cancel()

    async def _turn(self, scope, name, behaviour):
        self.turn_begins(name, behaviour)
        outcome = "aborted"
        with scope:
            for piece in range(PIECES):
                await self.pause(0, 0, 0.001, 1)
                self.token(name, f"<{name}/{piece}>")
                if piece == 1:
                    await self._misbehave(name, behaviour)
            outcome = "error" if behaviour == "fail" else "stop"
        await self.pause(0, 0.01)
        if outcome == "stop" and self.exit is None:
            self.world.completed.add(name)
        await self.turn_ends(name, outcome)

    async def _misbehave(self, name, behaviour):
        if behaviour == "crash":
            self.kill()
        if behaviour in ("stall", "deaf", "crash"):
            await trio.sleep_forever()
        if behaviour == "tool":
            self.tool(name, finished=False)
            await self.pause(1, 700)  # longer than the silence limit
            self.tool(name, finished=True)
        if behaviour == "ask":
            self.questions[name] = trio.Event()
            self.ask(name)
            await self.questions[name].wait()


class Pi(Process):
    """pi's dialect, which is Atomic's too. Like pi, it loses an abort that comes before its prompt's response."""

    MODELS = ({"provider": "sim", "id": "a"}, {"provider": "sim", "id": "b"})

    def __init__(self, *arguments):
        super().__init__(*arguments)
        argv = self.launch.argv
        given = next((argv[at + 1] for at, word in enumerate(argv) if word in ("--session", "--session-id")), None)
        self.thread = given.rpartition("_")[2].removesuffix(".jsonl") if given else self.world.new_name("thread")
        self.file = self.world.folder / f"session_{self.thread}.jsonl"
        self.model = self.MODELS[0]

    def hear(self, command):
        def respond(**data):
            self.say(type="response", id=command.get("id"), success=True, data=data)

        def refuse(reason):
            self.say(type="response", id=command.get("id"), success=False, error=reason)

        async def take_prompt():
            await self.pause(0, 0, 0.05)
            if self.work:
                return refuse("Agent is already processing.")
            self.world.received[command["message"]] += 1
            respond(disposition="started")
            return self.begin(command["message"])

        match command["type"]:
            case "get_state":
                respond(
                    sessionId=self.thread, sessionFile=str(self.file), model=self.model, isStreaming=bool(self.work)
                )
            case "get_available_models":
                respond(models=self.MODELS)
            case "get_entries":
                respond(entries=self.world.stored[self.thread])
            case "set_model":
                self.model = {"provider": "sim", "id": command["modelId"]}
                respond()
            case "prompt":
                self.tasks.start_soon(take_prompt)
            case "abort":
                self.abort()
                respond()
            case "extension_ui_response":
                self.questions[command["id"]].set()
            case "get_history_page":
                refuse("Unknown command: get_history_page")
            case _:
                respond()

    def _store(self, message):
        entries = self.world.stored[self.thread]
        parent = str(len(entries) - 1) if entries else None
        entries.append({"type": "message", "id": str(len(entries)), "parentId": parent, "message": message})
        header = [{"type": "session", "id": self.thread, "cwd": self.launch.cwd}] * (len(entries) == 1)
        with open(self.file, "a") as file:
            file.writelines(json.dumps(entry) + "\n" for entry in (*header, entries[-1]))
        self.say(type="message_end", message=message)

    def turn_begins(self, name, behaviour):
        self.say(type="agent_start")
        if behaviour:
            self._store({"role": "user", "content": f"{name}:{behaviour}", "timestamp": name})
        self.text = ""
        self.say(type="message_start", message={"role": "assistant", "timestamp": name})

    def token(self, name, text):
        self.text += text
        self.say(type="message_update", assistantMessageEvent={"type": "text_delta", "contentIndex": 0, "delta": text})

    def tool(self, name, *, finished):
        kind = "tool_execution_end" if finished else "tool_execution_start"
        self.say(type=kind, toolCallId=name, toolName="slow", result={})

    def ask(self, name):
        self.say(type="extension_ui_request", id=name, method="confirm", title=name)

    async def turn_ends(self, name, outcome):
        content = [{"type": "text", "text": self.text}]
        self._store({"role": "assistant", "timestamp": name, "content": content, "stopReason": outcome})
        self.work = None
        self.say(type="agent_settled", aborted=outcome == "aborted")


class ZCode(Process):
    """Like ZCode, it stays busy for a moment after it has announced the end of a turn."""

    MODELS = ({"providerId": "sim", "modelId": "a"}, {"providerId": "sim", "modelId": "b"})

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.thread = self.launch.env["ZCODE_LOG_DIR"].split("/")[-2]
        self.mode = "build"
        self.model = self.MODELS[0]
        self.input_id = None

    def hear(self, request):
        params = request.get("params")
        stored = self.world.stored[self.thread]
        result = None
        match request.get("method"):
            case None:
                self.questions[request["id"]].set()
                return
            case "session/list":
                result = {"sessions": [{"sessionId": self.thread}] * bool(stored)}
            case "session/send" if self.work:
                self.say(id=request["id"], error={"code": -32010, "message": "busy"})
                return
            case "session/send":
                self.world.received[params["content"]] += 1
                self.input_id = params["inputId"]
                self._state("prompt_started")
                self.begin(params["content"])
            case "session/stop":
                self.abort()
            case "session/setMode":
                self.mode = params["mode"]
            case "session/setModel":
                self.model = params["model"]
        models = {"current": self.model, "available": [{"ref": ref, "label": ref["modelId"]} for ref in self.MODELS]}
        settings = {"mode": {"current": self.mode}, "model": models}
        snapshot = {"session": {"sessionId": self.thread}, "settings": settings, "messages": stored}
        self.say(id=request["id"], result=result or snapshot)

    def _state(self, reason):
        self.say(method="state.updated", params={"sessionId": self.thread, "reason": reason})

    def _event(self, event, /, **payload):
        self.say(method="session/event", params={"sessionId": self.thread, "type": event, "payload": payload})

    def _store(self, role, message_id, text):
        message = {"info": {"role": role, "messageId": message_id}, "parts": [{"type": "text", "text": text}]}
        self.world.stored[self.thread].append(message)

    def turn_begins(self, name, behaviour):
        self.text = ""
        self.own = not behaviour
        if behaviour:
            self._store("user", f"user-{name}", f"{name}:{behaviour}")
        source = {"inputId": self.input_id, "messageId": f"user-{name}"} if behaviour else {"inputSource": "task"}
        self._event("turn.started", **source)

    def token(self, name, text):
        self.text += text
        self._event("model.streaming", kind="text_delta", delta=text, assistantMessageId=name)

    def tool(self, name, *, finished):
        for kind in ("result",) if finished else ("scheduled", "started"):
            self._event("tool.updated", kind=kind, toolCallId=name, toolName="Slow", result={"success": True})

    def ask(self, name):
        options = [{"optionId": "yes", "kind": "allow_once", "response": {"decision": "allow"}}]
        params = {"requestId": name, "toolCallId": f"call-{name}", "toolName": "Slow", "options": options}
        self.say(id=name, method="interaction/requestPermission", params=params)

    async def turn_ends(self, name, outcome):
        self._store("assistant", name, self.text)
        if outcome == "error":
            self._event("turn.failed", error={"message": "the model failed"})
        else:
            self._event("turn.completed", resultType="success" if outcome == "stop" else "cancelled")
        if not self.own:
            await self.pause(0, 0.2)
            self._state("prompt_failed" if outcome == "error" else "prompt_completed")
        self.work = None
