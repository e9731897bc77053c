"""An editor for tests: it drives an adapter as a client would, and checks every message against the ACP schema."""

import base64
import itertools
import json
import subprocess
import threading
import time
from contextlib import suppress

from acptree.conformance.schema.validate import envelope_problems, payload_problems
from tests.support.buffers import Buffers

PATIENCE = 40

PLAIN = {"fs": {"readTextFile": True, "writeTextFile": True}}
ZED = {
    **PLAIN,
    "terminal": True,
    "auth": {"terminal": True},
    "elicitation": {"form": {}, "url": {}},
    "session": {"configOptions": {"boolean": {}}, "compaction": {}, "notices": {}},
    "_meta": {"terminal_output": True, "terminal-auth": True},
}
ZED_V2 = {"auth": {"terminal": {}}, "elicitation": {"form": {}}}


class Refusal(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code = error["code"]
        self.message = error["message"]
        self.data = error.get("data")


class Stdio:
    """An adapter as a child process, in a session of its own as Zed starts it."""

    def __init__(self, command, env, cwd, log):
        self.log = log
        with open(log, "ab") as stderr:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                command, env=env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=stderr, start_new_session=True
            )

    def write(self, *frames):
        self.process.stdin.write(b"".join(frame + b"\n" for frame in frames))
        self.process.stdin.flush()

    def read(self):
        return self.process.stdout.readline()

    def close(self):
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        try:
            self.process.wait(10)
        finally:
            self.process.kill()


class Updates(list):
    """Some `session/update`s, and what an editor would make of them, in either version."""

    def of(self, kind):
        return [update for update in self if update["sessionUpdate"] == kind]

    def messages(self):
        """Each message as (kind, id, text), in order of first appearance."""
        found = {}
        for update in self:
            kind = update["sessionUpdate"].removesuffix("_chunk")
            if kind in ("user_message", "agent_message", "agent_thought"):
                key = (kind, update["messageId"])
                if kind == update["sessionUpdate"]:
                    found[key] = [block.get("text", "") for block in update["content"]]
                else:
                    found.setdefault(key, []).append(update["content"].get("text", ""))
        return [(*key, "".join(pieces)) for key, pieces in found.items()]

    def said(self, kind):
        return [text for each, _, text in self.messages() if each == kind]

    @property
    def text(self):
        return "".join(self.said("agent_message"))

    @property
    def notices(self):
        return [f"{update['title']}\n{update.get('description', '')}".strip() for update in self.of("notice")]

    @property
    def tools(self):
        """Each tool call with its updates applied. A terminal adds `output` and `exit_code`."""
        calls = {}
        for update in self:
            kind = update["sessionUpdate"]
            meta = update.get("_meta", {})
            if kind in ("tool_call", "tool_call_update"):
                call = calls.setdefault(update["toolCallId"], {})
                call.update({key: value for key, value in update.items() if key not in ("sessionUpdate", "_meta")})
                if "terminal_output" in meta:
                    call.setdefault("pieces", []).append(meta["terminal_output"]["data"])
                if "terminal_exit" in meta:
                    call["exit_code"] = meta["terminal_exit"].get("exit_code")
            elif kind == "terminal_output_chunk":
                piece = base64.b64decode(update["data"]).decode()
                calls.setdefault(update["terminalId"], {}).setdefault("pieces", []).append(piece)
            elif kind == "terminal_update" and "output" in update:
                whole = base64.b64decode(update["output"]["data"]).decode()
                calls.setdefault(update["terminalId"], {})["pieces"] = [whole]
            elif kind == "terminal_update" and "exitStatus" in update:
                calls.setdefault(update["terminalId"], {})["exit_code"] = update["exitStatus"].get("exitCode")
        return [{**call, "output": "".join(call.get("pieces", ()))} for call in calls.values()]


class Call:
    """A request that has been sent."""

    def __init__(self, editor, request_id):
        self.editor = editor
        self.id = request_id
        self.sent_at = len(editor.messages)

    @property
    def answered(self):
        return self.id in self.editor.answers

    def response(self):
        self.editor.wait(lambda: self.answered, f"the response to {self.editor.methods[self.id]}")
        self.answered_at = self.editor.answers[self.id]
        return self.editor.messages[self.answered_at]

    def result(self):
        response = self.response()
        if "error" in response:
            raise Refusal(response["error"])
        return response["result"]

    def refusal(self):
        response = self.response()
        assert "error" in response, response
        return Refusal(response["error"])


class Turn:
    """A prompt that has been sent. After `end`, it has `stop` or else `error`, and its `updates`."""

    def __init__(self, thread, call):
        self.thread = thread
        self.call = call
        self.stop = self.error = None

    def end(self):
        editor = self.thread.editor
        response = self.call.response()
        end = self.call.answered_at
        outcome = response.get("result") or response
        if "messageId" in outcome:
            self.message_id = outcome["messageId"]
            end = editor.wait(self._idle_after_response, "the turn to end")
            outcome = editor.messages[end]["params"]["update"]
        if outcome.get("error", {}).get("code") == -32800:
            self.stop = "cancelled"
        elif "error" in outcome:
            self.error = Refusal(outcome["error"])
        else:
            self.stop = outcome["stopReason"]
        self.updates = self.thread.updates(self.call.sent_at, end + 1)
        self.text = self.updates.text
        return self

    def _idle_after_response(self):
        messages = self.thread.editor.messages
        for at in range(getattr(self, "_seen", self.call.answered_at), len(messages)):
            self._seen = at
            params = messages[at].get("params", {})
            if params.get("sessionId") == self.thread.id and params.get("update", {}).get("state") == "idle":
                return at
        return None


class Thread:
    def __init__(self, editor, thread_id, opened=None):
        self.editor = editor
        self.id = thread_id
        self.opened = opened

    def request(self, method, **params):
        return self.editor.request(method, sessionId=self.id, **params)

    def start(self, prompt, **params):
        blocks = [{"type": "text", "text": prompt}] if isinstance(prompt, str) else prompt
        return Turn(self, self.request("session/prompt", prompt=blocks, **params))

    def say(self, prompt, **params):
        return self.start(prompt, **params).end()

    def cancel(self):
        self.editor.notify("session/cancel", sessionId=self.id)

    def close(self):
        return self.request("session/close").result()

    def choose(self, option, value):
        typed = {"type": "id"} if self.editor.version == 2 else {}
        return values(self.request("session/set_config_option", configId=option, value=value, **typed).result())

    def updates(self, start=0, end=None):
        updates = (m["params"] for m in self.editor.messages[start:end] if m.get("method") == "session/update")
        return Updates(params["update"] for params in updates if params["sessionId"] == self.id)

    def wait(self, condition, what="an update"):
        """Wait until `condition(updates)` holds."""
        return self.editor.wait(lambda: condition(self.updates()), what)

    @property
    def options(self):
        """The pickers as the editor last heard of them."""
        return ([self.opened or {}, *self.updates().of("config_option_update")])[-1]["configOptions"]

    @property
    def commands(self):
        latest = self.wait(lambda updates: updates.of("available_commands_update"), "the slash menu")[-1]
        return [command["name"] for command in latest["availableCommands"]]


def values(holder):
    options = holder["configOptions"] if isinstance(holder, dict) else holder
    return {option.get("id") or option["configId"]: option["currentValue"] for option in options}


class Editor:
    """`answer` may be set to a function from a request of the agent's to its result. Without one they stay open."""

    def __init__(self, wire, cwd, version=1):
        self.wire = wire
        self.cwd = str(cwd)
        self.version = version
        self.adapter = getattr(wire, "process", None)  # which a test that puts a server in between replaces
        self.messages = []
        self.questions = []
        self.methods = {}
        self.answers = {}
        self.faults = []
        self.answer = None
        self.buffers = Buffers(cwd)  # Without them, requests for files are questions like any other.
        self.ended = False
        self.reading = threading.Event()
        self.reading.set()
        self._ids = itertools.count(1)
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        self._batch = None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        while self.reading.wait() and (line := self.wire.read()):
            try:
                message = json.loads(line.decode())
            except ValueError:
                self.faults.append(f"not JSON: {line[:200]!r}")
                continue
            about_file = self.buffers and message.get("method", "").startswith("fs/")
            with self._changed:
                if "method" not in message:
                    if message.get("id") in self.answers and message.get("id") is not None:
                        self.faults.append(f"a second response: {message}")
                    self.answers[message.get("id")] = len(self.messages)
                elif "id" in message and not about_file:
                    self.questions.append(message)
                self.messages.append(message)
                self._changed.notify_all()
            if about_file:
                response = self.buffers.serve(message["method"], message["params"])
                if response:
                    self.send(id=message["id"], **response)
            elif "method" in message and "id" in message and self.answer:
                self.reply(message, self.answer(message))
        with self._changed:
            self.ended = True
            self._changed.notify_all()

    def wait(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while True:
            seen = len(self.messages)
            ended = self.ended
            found = condition()
            if found:
                return found
            assert not ended, f"The adapter ended while we waited for {what}."
            assert time.monotonic() < deadline, f"Gave up waiting for {what}. Last: {self.messages[-5:]!r:.3000}"
            with self._changed:
                self._changed.wait_for(lambda seen=seen: len(self.messages) > seen or self.ended, 0.05)
            time.sleep(0.002)

    def write(self, *frames):
        with self._writing:
            self.wire.write(*frames)

    def send(self, **message):
        frame = json.dumps({"jsonrpc": "2.0", **message}).encode()
        if self._batch is None:
            self.write(frame)
        else:
            self._batch.append(frame)

    def in_one_write(self, send):
        """Whatever `send` sends reaches the adapter together."""
        self._batch = []
        result = send()
        frames = self._batch
        self._batch = None
        self.write(*frames)
        return result

    def expect(self, method):
        """A call whose request the test writes itself."""
        call = Call(self, next(self._ids))
        self.methods[call.id] = method
        return call

    def request(self, method, **params):
        call = self.expect(method)
        self.send(id=call.id, method=method, params=params)
        return call

    def notify(self, method, **params):
        self.send(method=method, params=params)

    def reply(self, question, result):
        self.send(id=question["id"], result=result)

    def question(self, number=0):
        self.wait(lambda: len(self.questions) > number, "a question")
        return self.questions[number]

    def initialize(self, capabilities=None):
        info = {"name": "tests", "version": "1"}
        if self.version == 2:
            params = {"info": info, "capabilities": ZED_V2 if capabilities is None else capabilities}
        else:
            params = {"clientInfo": info, "clientCapabilities": ZED if capabilities is None else capabilities}
        self.agent = self.request("initialize", protocolVersion=self.version, **params).result()
        return self

    def open(self, method, **params):
        if self.buffers:
            folders = params.get("additionalDirectories")
            self.buffers.folders += [
                str(each) for each in (params.get("cwd"), *(folders if type(folders) is list else ()))
            ]
        return self.request(method, **{"cwd": self.cwd, "mcpServers": [], **params})

    def new(self, **params):
        result = self.open("session/new", **params).result()
        return Thread(self, result["sessionId"], result)

    def start_load(self, thread_id, **params):
        if self.version == 2:
            return self.open("session/resume", sessionId=thread_id, replayFrom={"type": "start"}, **params)
        return self.open("session/load", sessionId=thread_id, **params)

    def load(self, thread_id, **params):
        """The thread, with the updates that came before the response as its `history`."""
        call = self.start_load(thread_id, **params)
        thread = Thread(self, thread_id, call.result())
        thread.history = thread.updates(call.sent_at, call.answered_at)
        return thread

    def threads(self, **params):
        return self.request("session/list", **params).result()["sessions"]

    def stop_reading_for_good(self):
        self.reading.clear()
        self.request("session/list")  # Its answer ends the read that the reader may be in.
        self.wire.process.stdout.close()
        self.wire.read = bytes

    def close(self):
        self.reading.set()
        self.wire.close()
        self._reader.join(10)

    def problems(self):
        """Everything received that breaks the schema."""
        found = list(self.faults)
        for message in self.messages:
            method = self.methods.get(message.get("id"))
            if method == "session/set_model" and "result" in message:
                continue  # No schema has this method any more.
            version = message.get("result", {}).get("protocolVersion", self.version)
            problems = envelope_problems(message)
            problems = problems or payload_problems(
                message, sender="agent", version=version, method=method, closed=True
            )
            found += [f"{problem} in {message!r:.500}" for problem in problems]
        return found
