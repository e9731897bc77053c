"""The adapter that a kill campaign tests: starting it, killing its processes, and finding what harm that did."""

import json
import os
import random
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from acptree.supervision.process.system import BLINDFOLD
from tests.support.editor import Editor, Refusal, Stdio, Thread, Turn
from tests.support.lab import alive
from tests.support.world import ACPTREE, World

SERVER = Path(__file__).with_name("mcp_server.py")
MARKER = "KILL_CAMPAIGN"
OWNER = "KILL_CAMPAIGN_OWNER"
GONE_SECONDS = 5
HANG_SECONDS = 30
SLEEP_SECONDS = 2

# The victim of a fault, and the processes that must go with it.
Hit = tuple[psutil.Process, list[psutil.Process]]


def until(condition: Callable[[], object], seconds: float, pause: float = 0.05) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def role(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        words = process.cmdline()
        if "acptree-keeper" in words:
            return "keeper"
        if str(SERVER) in words or "mcp" in words:
            return "server"
        held = any(word.endswith("hold.mjs") for word in words)
        if held or words[:1] == ["pi"] or "rpc" in words or ACPTREE in words:
            if "ACPTREE_DEPTH" in process.environ():
                return "delegate"
            return "spare" if held else "engine"
    return "job"


def below(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return list(filter(alive, process.children(recursive=True)))
    return []


class KillRig:
    """An adapter with one thread, in a scratch home. A mark in the environment tells which processes are its own."""

    def __init__(self, name: str, command: list[str], place: World, *, mcp: bool, blindfold: bool) -> None:
        self.name = name
        self.place = place
        self.mark = uuid.uuid4().hex
        self.log = place.home / "stderr.log"
        self.env = place.env | {MARKER: self.mark}
        if blindfold:
            self.env[BLINDFOLD] = "1"
        self.command = command
        self.servers = []
        self.finished: str | None = None  # the latest prompt known to have ended well, which a load must show
        self.counted_locks: set[tuple[Path, int]] = set()
        if name == "acptree":
            self.env["PI_ACP_EXTRA_AGENTS"] = json.dumps({"helper": {"command": ACPTREE, "args": ["pi"]}})
            subprocess.run([ACPTREE, "setup", "pi-extension"], env=self.env, check=True, capture_output=True)
        if name == "acptree" and mcp:
            self.command = [*self.command, "--mcp", f"--sleep-after={SLEEP_SECONDS}"]
            self.servers = [{"name": "slow", "command": sys.executable, "args": ["-P", str(SERVER)], "env": []}]

    def marked(self) -> list[psutil.Process]:
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.environ().get(MARKER) == self.mark and alive(process):
                    found.append(process)
        return found

    def launch(self) -> None:
        self.editor = Editor(Stdio(self.command, self.env, self.place.project, self.log), self.place.project)
        self.adapter = psutil.Process(self.editor.adapter.pid)

    def start_adapter(self) -> None:
        self.launch()
        self.editor.initialize()

    def end(self, processes: list[psutil.Process]) -> None:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()

    def end_everything(self) -> None:
        def none_were_left() -> bool:
            left = self.marked()
            self.end(left)
            return not left

        until(none_were_left, 10)
        self.editor.close()

    def begin(self) -> None:
        self.thread: Thread = self.editor.new(mcpServers=self.servers)
        assert self.greet(), self.log.read_text()

    # Faults

    def strike(self, fault: str, dice: random.Random) -> Hit | None:
        """Cause a fault. Return its victim and the processes that must go with it, or None if there is no victim."""
        if fault == "adapter":
            doomed = below(self.adapter)
            kill = dice.choice([os.kill, os.killpg])  # Zed kills the group.
            kill(self.adapter.pid, signal.SIGKILL)
            return self.adapter, doomed
        if fault == "owners":
            doomed = below(self.adapter)
            keepers = [each for each in self.adapter.children() if role(each) == "keeper"]
            gap = dice.uniform(0, 0.05)
            for victims in dice.sample([keepers, [self.adapter]], 2):
                self.end(victims)
                time.sleep(gap)
            return self.adapter, doomed
        kind = {"freeze": "engine", "frozen spare": "spare"}.get(fault, fault)
        choice = dice.random()
        found = []

        def candidates() -> list[psutil.Process]:
            found.extend(process for process in below(self.adapter) if role(process) == kind)
            return found

        if not until(candidates, HANG_SECONDS, 0.005):
            return None
        victim = sorted(found, key=psutil.Process.create_time)[int(choice * len(found))]
        with suppress(psutil.Error):
            parent = victim.parent()
            doomed = below(parent if role(parent) == "keeper" else victim)
            victim.send_signal(signal.SIGKILL if kind == fault else signal.SIGSTOP)
            return victim, [] if fault == "frozen spare" else doomed
        # A command looks like pi between its fork and its exec, and can be gone by now.
        return self.strike(fault, dice)

    # Finding the harm

    def left(self, doomed: list[psutil.Process]) -> list[psutil.Process]:
        """Return the processes that should have gone, and any others that no running adapter holds."""
        marked = self.marked()
        owned = {self.adapter, *below(self.adapter)}
        owners = {str(process.pid) for process in owned}

        def has_owner(process: psutil.Process) -> bool:
            # Without a subreaper, a job is no longer below the pi that started it.
            with suppress(psutil.Error):
                return process in owned or (BLINDFOLD in self.env and process.environ().get(OWNER) in owners)
            return False

        unowned = [process for process in marked if not has_owner(process)]
        return list(filter(alive, {*doomed, *unowned}))

    def locks(self) -> set[tuple[Path, int]]:
        found = set()
        # The lock of pi's folder as a whole lies beside that folder.
        for path in (*self.place.home.glob(".pi/*.lock"), *self.place.home.glob(".pi/agent/*.lock")):
            with suppress(FileNotFoundError):
                found.add((path, path.stat().st_ino))
        return found

    def new_stale_locks(self) -> int:
        """Count pi's new lock folders that do not go.

        They stay in place, so that the next pi meets them as it would.
        """
        stale = self.locks() - self.counted_locks

        def all_have_gone() -> bool:
            stale.intersection_update(self.locks())
            return not stale

        until(all_have_gone, GONE_SECONDS)
        self.counted_locks = (self.counted_locks & self.locks()) | stale
        return len(stale)

    def repeats(self, key: str) -> int:
        copies = [0]
        for text in (key, key[::-1]):
            begun = [r for r in self.place.model.requests if r.messages[-1].role == "user" and text in r.prompt]
            copies += [len(begun)]
            copies += [sum(m.role == "user" and text in m.text for m in r.messages) for r in self.place.model.requests]
        return max([*copies, *self.effects(key).values()]) > 1

    def effects(self, key: str) -> Counter[str]:
        """Count how often each tool of this prompt really ran."""
        file = self.place.project / "ran"
        lines = file.read_text().split() if file.exists() else ()
        return Counter(line.removeprefix(key) or "-shell" for line in lines if line.startswith(key))

    def works(self) -> bool:
        """Return whether the thread loads, with its history, and answers."""
        with suppress(Refusal, AssertionError, BrokenPipeError):
            self.thread = self.editor.load(self.thread.id, mcpServers=self.servers)
            whole = any(self.finished in text for text in self.texts())
            return self.greet() and whole
        return False

    def texts(self) -> Iterator[str]:
        return (update["content"].get("text", "") for update in self.thread.history.of("user_message_chunk"))

    def greet(self) -> bool:
        key = uuid.uuid4().hex
        self.place.script[key] = [f"fine {key}"]
        turn = self.thread.start(key)
        fine = turn.call.result()["stopReason"] == "end_turn" and self.said(turn, f"fine {key}")
        if fine:
            self.finished = key
        return fine

    def said(self, turn: Turn, text: str) -> bool:
        chunks = self.thread.updates(turn.call.sent_at).of("agent_message_chunk")
        return text in "".join(chunk["content"].get("text", "") for chunk in chunks)
