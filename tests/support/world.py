"""A scratch home with real pi and the scripted model, and a client lean enough to time others with."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import attrs
import psutil

from acptree.conformance.model import ByPrompt, ScriptedModel
from acptree.conformance.profile import load_profile

CACHE = Path(__file__).resolve().parents[2] / ".cache"
ACPTREE = str(Path(sys.executable).with_name("acptree"))
PI = str(CACHE / "pi/node_modules/.bin/pi")
PEER = str(CACHE / "peer/node_modules/.bin/pi-acp")
ZED = {"elicitation": {"form": {}}, "session": {"notices": {}}, "_meta": {"terminal_output": True}}

Json = dict[str, Any]


@attrs.frozen
class World:
    home: Path
    project: Path
    env: dict[str, str]
    model: ScriptedModel
    script: ByPrompt


@contextmanager
def world() -> Iterator[World]:
    script = ByPrompt()
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(script) as model:
        home, project, tools = (Path(scratch, name).resolve() for name in ("home", "project", "bin"))
        for folder in (project, tools, CACHE / "tmp"):
            folder.mkdir(exist_ok=True)
        # The peer asks npm for updates, and the network's time must not land on its clock.
        (tools / "npm").write_text("#!/bin/sh\nexit 1\n")
        (tools / "npm").chmod(0o755)
        env = load_profile("pi").prepare(home, model.url)
        env["PATH"] = os.pathsep.join(map(str, (tools, Path(PI).parent, CACHE / "node/bin", "/usr/bin", "/bin")))
        env |= {"TMPDIR": scratch, "NODE_COMPILE_CACHE": str(CACHE / "tmp/node")}
        yield World(home, project, env, model, script)


class Program:
    """A process that speaks JSON lines. `launched` is the moment just before its start."""

    def __init__(self, command: list[str], place: World, env: dict[str, str] | None = None) -> None:
        self.cwd = str(place.project)
        self.launched = time.perf_counter()
        pipe = subprocess.PIPE
        null = subprocess.DEVNULL
        self.process = subprocess.Popen(
            command, env=place.env | (env or {}), cwd=self.cwd, stdin=pipe, stdout=pipe, stderr=null, bufsize=1 << 16
        )

    def send(self, message: Json) -> None:
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def lines(self) -> Iterator[bytes]:
        return self.process.stdout

    def until(self, done: Callable[[Json], object]) -> Json:
        for line in self.lines():
            message = json.loads(line)
            if done(message):
                return message
        raise RuntimeError("The program ended early.")

    def own(self) -> list[psutil.Process]:
        """The adapter and its keepers, without the engines."""
        me = psutil.Process(self.process.pid)
        return [me, *(child for child in me.children() if any("keeper" in word for word in child.cmdline()))]

    def tree(self) -> list[psutil.Process]:
        me = psutil.Process(self.process.pid)
        return [me, *me.children(recursive=True)]

    def cpu_ms(self) -> float:
        return cpu_ms(self.own())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        below = psutil.Process(self.process.pid).children(recursive=True)
        self.process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        for process in psutil.wait_procs(below, timeout=1)[1]:
            with suppress(psutil.Error):
                process.kill()


class Client(Program):
    """An ACP client. `on_update` sees each update as it arrives."""

    capabilities = ZED

    def __init__(self, command: list[str], place: World, env: dict[str, str] | None = None, version: int = 1) -> None:
        super().__init__(command, place, env)
        self.begin(version)

    def begin(self, version: int) -> None:
        self.on_update: Callable[[Json], object] = lambda update: None
        self.version = version
        self._id = 0
        self._idle = False
        info = {"name": "bench", "version": "1"}
        self.call(
            "initialize",
            protocolVersion=version,
            **({"clientCapabilities": self.capabilities} if version == 1 else {"info": info}),
        )
        self.initialized_ms = since(self.launched)

    def _see(self, message: Json) -> Json:
        if message.get("method") == "session/update":
            update = message["params"]["update"]
            self._idle |= update.get("state") == "idle" and "stopReason" in update
            self.on_update(update)
        return message

    def call(self, method: str, **params: Any) -> Json:
        self._id += 1
        self.send({"jsonrpc": "2.0", "id": self._id, "method": method, "params": params})
        response = self.until(lambda message: self._see(message).get("id") == self._id and "method" not in message)
        if "error" in response:
            raise RuntimeError(f"{method} failed: {response['error']}")
        return response["result"]

    def new(self, **params: Any) -> str:
        return self.call("session/new", **{"cwd": self.cwd, "mcpServers": [], **params})["sessionId"]

    def prompt(self, thread: str, prompt: str | list[Json]) -> None:
        self._idle = False
        blocks = [{"type": "text", "text": prompt}] if isinstance(prompt, str) else prompt
        result = self.call("session/prompt", sessionId=thread, prompt=blocks)
        if self.version == 2 and not self._idle:
            self.until(lambda message: self._see(message) and self._idle)
        elif result.get("stopReason", "end_turn") != "end_turn":
            raise RuntimeError(f"the turn ended with {result}")

    def answer(self, thread: str, text: str) -> str:
        """Run a turn, and return what the agent said."""
        pieces: list[str] = []
        self.on_update = lambda u: u["sessionUpdate"] == "agent_message_chunk" and pieces.append(u["content"]["text"])
        self.prompt(thread, text)
        return "".join(pieces)


def since(moment: float) -> float:
    return (time.perf_counter() - moment) * 1000


def cpu_ms(processes: list[psutil.Process]) -> float:
    """To the nanosecond on Linux, where each process has a clock that also counts the threads that have ended."""
    if sys.platform == "linux":
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes) * 1000
    return sum(sum(process.cpu_times()[:2]) for process in processes) * 1000


def pss_mb(processes: list[psutil.Process]) -> float:
    return sum(process.memory_full_info().pss for process in processes) / 2**20
