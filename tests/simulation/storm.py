"""One seeded sequence of commands and faults against the real actors and engines, on a mock clock.

The long mode: python -m tests.simulation.storm FIRST_SEED COUNT
"""

import logging
import random
import shutil
import sys
import tempfile
import traceback
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import pytest
import trio
import trio.testing

from acptree.actors.connection.services import EngineService
from acptree.actors.prestart import Prestart
from acptree.actors.session.config import SessionConfig, SessionContext
from acptree.actors.session.registry import Registry
from acptree.runtimes.atomic.launch import ATOMIC, AtomicConfig
from acptree.runtimes.atomic.runtime import AtomicRuntime
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.pi.runtime import PiRuntime
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.runtimes.zcode.config import ZCodeConfig
from acptree.runtimes.zcode.install.locate import Install, NativeRuntime
from acptree.runtimes.zcode.runtime import ZCodeRuntime
from acptree.supervision.actor import supervising
from acptree.supervision.blocking import USE_THREADS
from acptree.supervision.state_folder import state_path
from tests.simulation.editors import Editor
from tests.simulation.processes import BEHAVIOURS, Pi, ZCode

ENGINES = ("pi", "atomic", "zcode")
GARBAGE = [b"hello", b"[1]", b"\xff", b'{"type":"response","id":"x"}', b'{"id":999,"result":1}', b'{"type":"new"}']
GRACE = 900


class Installed(ZCodeConfig):
    """A ZCode that is found without a disk."""

    def locate(self):
        runtime = NativeRuntime("node", "node", "path")
        return Install("/sim/glm/zcode.cjs", self.machine), runtime, {"ZCODE_APP_VERSION": ""}


def runtime_for(engine, folder):
    machine = Machine({"HOME": str(folder), "PATH": ""})
    if engine == "zcode":
        return ZCodeRuntime(Installed(machine))
    settings = PiConfig(command=sys.executable, machine=machine)
    if engine == "atomic":
        return AtomicRuntime(settings._replace(package=ATOMIC), AtomicConfig(True, False, None), ())
    return PiRuntime(settings, ())


class Storm(logging.Handler):
    def __init__(self, seed, folder):
        super().__init__(logging.ERROR)
        self.dice = random.Random(seed)
        self.folder = folder
        self.engine = ENGINES[seed % 3]
        self.version = 1 + seed // 3 % 2
        self.log = [f"seed {seed}: {self.engine}"]
        self.faults = []
        self.threads = []
        self.processes = []
        self.editors = []
        self.requests = []
        self.prompts = {}
        self.owners = {}
        self.stored = defaultdict(list)
        self.received = Counter()
        self.completed = set()
        self.starts = Counter()
        self.handed_over = set()  # threads that were loaded or changed hands, whose live text is partly in a replay
        self.failing_starts = 0
        self.calm = None  # the thread that nothing is done to

    # What the processes, the editors and the log report

    def emit(self, record):
        self.faults.append(f"logged: {self.format(record)}")

    def checking(self, check, *arguments):
        try:
            check(*arguments)
        except AssertionError as error:
            self.faults.append(str(error))

    def new_name(self, kind):
        self.starts[kind] += 1
        return f"{kind}{self.starts[kind]}"

    def start_fails(self, process):
        fails = self.failing_starts > 0 and process.thread != self.calm
        self.failing_starts -= fails
        return fails

    def typed_for(self, thread):
        """The prompts that it has had from terminals."""
        return []

    def started(self, process):
        self.processes.append(process)
        node = next((thread for thread in self.root.children if process.parent in thread.children), None)
        self.log.append(f"{trio.current_time():.3f} a process starts for {node and node.name}")
        if node:
            self.starts[node] += 1
            asked = [each for each in self.requests if each.thread == node.name]
            if self.engine != "atomic":
                asked = [
                    each
                    for each in asked
                    if each.text == "/restart" or each.method in ("session/load", "session/resume")
                ]
            else:
                asked += self.typed_for(node.name)
            if self.starts[node] > 1 + len(asked):
                self.faults.append(f"{node.name} was restarted against its policy")

    # The moves

    def connect(self, version):
        editor = Editor(self, version)
        self.editors.append(editor)
        self.tasks.start_soon(self.service.attend, editor, "simulated", lambda: False)
        return editor

    def prompt(self, editor, thread, behaviour):
        name = self.new_name("p")
        self.owners[name] = thread
        self.prompts[name] = editor.request("session/prompt", thread, f"{name}:{behaviour}")
        return self.prompts[name]

    def load(self, editor, thread):
        self.handed_over.add(thread)
        method, replay = (
            ("session/load", {}) if editor.version == 1 else ("session/resume", {"replayFrom": {"type": "start"}})
        )
        return editor.request(method, thread, cwd=str(self.folder), **replay)

    def move(self):
        dice = self.dice
        editor = self.editors[-1]
        thread = dice.choice([each for each in self.threads if each != self.calm] or ["unknown"])
        live = [each for each in self.processes if each.exit is None and each.thread != self.calm]
        process = dice.choice(live) if live else None
        kind = dice.choice(MOVES)
        self.log.append(f"{trio.current_time():.3f} move: {kind} {process and process.thread}")
        match kind:
            case "prompt":
                self.prompt(editor, thread, dice.choice(BEHAVIOURS))
            case "calm prompt":
                self.prompt(self.editors[0], self.calm, "answer")
            case "cancel":
                editor.post(method="session/cancel", params={"sessionId": thread})
            case "new":
                editor.request("session/new", None, cwd=str(self.folder))
            case "close":
                editor.request("session/close", thread)
            case "load":
                self.load(editor, thread)
            case "restart":
                editor.request("session/prompt", thread, "/restart")
            case "choose":
                editor.request("session/set_config_option", thread, configId="model", value=dice.choice("ab"))
            case "answer":
                editor.answer_questions()
            case "drop" | "second editor":
                if kind == "drop":
                    editor.drop()
                self.handed_over.update(set(self.threads) - {self.calm})
                self.connect(dice.choice([1, 2]))
            case "stop reading":
                if editor.deaf is not None:
                    editor.listen()
                else:
                    editor.deaf = trio.Event()
            case "editor garbage":
                editor.write(dice.choice(GARBAGE[:3]))
            case "starts fail":
                self.failing_starts = dice.choice([1, 6])
            case "kill" if process:
                process.kill()
            case "freeze" if process:
                if not process.thawed.is_set():
                    process.thawed.set()
                else:
                    process.thawed = trio.Event()
            case "engine garbage" if process:
                process.write(dice.choice(GARBAGE))
            case "own turn" if (
                process and hasattr(process, "tasks") and not process.work and self.stored[process.thread]
            ):
                self.owners[name := self.new_name("own")] = process.thread
                process.begin(name)

    async def lull(self):
        """Every editor reads and answers, until all that is under way must have ended."""
        for wait in range(40):
            # An engine that freezes while its tool runs looks like a long tool, until its user loses patience.
            for process in self.processes:
                if wait % 4 == 3 and process.exit is None and not process.thawed.is_set():
                    self.editors[-1].post(method="session/cancel", params={"sessionId": process.thread})
            for editor in self.editors:
                editor.listen()
                editor.answer_questions()
            await trio.sleep(10)
            if not any(session.thread.busy for session in self.open_threads()):
                break
            await trio.sleep(GRACE)
        await trio.sleep(200)

    def open_threads(self):
        return self.sessions.open_ones()

    def serve(self, config):
        """The adapter, with processes that live in memory."""
        USE_THREADS.set(False)
        runtime = runtime_for(self.engine, self.folder)
        spawn = partial(ZCode if self.engine == "zcode" else Pi, self)
        runtime.spawn = partial(spawn, self.root)
        self.sessions = Registry(self.root, SessionContext(runtime, config, Prestart(self.root, enabled=False), spawn))
        self.service = EngineService(self.root, self.sessions)

    async def run(self):
        async with trio.open_nursery() as self.tasks, supervising("acptree", "storm") as self.root:
            self.serve(SessionConfig(grace=GRACE))
            for _ in range(2):
                self.connect(self.version).request("session/new", None, cwd=str(self.folder))
                await trio.sleep(1)
            self.calm = self.threads[0]
            for _ in range(self.dice.randint(3, 16)):
                self.move()
                seconds = self.dice.choice([0, 0, 0, 0.0005, 0.03, 0.6, 2, 7, 650])
                if seconds:
                    await trio.sleep(seconds)
            await self.lull()
            self.checking(self.check_answers)
            await self.recover()
            for editor in self.editors:
                editor.drop()
            await trio.sleep(GRACE + 5)
            left = [f"{actor.kind} {actor.name}" for actor in self.root.children]
            left += [f"a process of {each.thread}" for each in self.processes if each.exit is None]
            self.faults += [f"{each} is left" for each in left + [task.name for task in self.tasks.child_tasks]]

    def check_answers(self):
        for asked in self.requests:
            assert asked.response or asked.editor.dropped, f"{asked.method} {asked.text} was never answered"
        for prompt in self.prompts.values():
            assert self.received[prompt.text] <= 1, f"{prompt.text} reached an engine twice"
            assert prompt.outcome or prompt.editor.dropped or prompt.thread in self.handed_over, (
                f"{prompt.text} never ended"
            )
            if isinstance(prompt.outcome, dict) and prompt.outcome.get("data", {}).get("delivered") is False:
                assert not self.received[prompt.text], f"{prompt.text} was called undelivered, and had been delivered"
            if prompt.thread == self.calm:
                assert prompt.outcome == "end_turn", f"another thread's fault showed in {prompt.text}: {prompt.outcome}"

    async def recover(self):
        """Whatever has happened, a thread that is closed and loaded works."""
        self.failing_starts = 0
        editor = self.editors[-1]
        thread = self.threads[-1]
        if len(self.editors) > 1:
            self.load(editor, thread)  # It may have been taken from this editor, whose close would then not count.
        editor.request("session/close", thread)
        load = self.load(editor, thread)
        await trio.sleep(10)
        last = self.prompt(editor, thread, "answer")
        await trio.sleep(10)
        # ZCode will not guess what became of a first prompt of which it has no history.
        if last.outcome != "end_turn" and "historyMissing" not in str(load.response):
            self.faults.append(f"{thread} did not recover: {load.response} {last.outcome}")


MOVES = ["prompt"] * 9 + ["cancel"] * 3 + ["load", "kill", "calm prompt", "own turn"] * 2
MOVES += ["new", "close", "restart", "choose", "answer", "drop", "second editor", "stop reading"]
MOVES += ["editor garbage", "starts fail", "freeze", "engine garbage"]


def play(seed, kind=Storm, *arguments):
    """The storm of this seed, once it is over. Its `faults` should be empty."""
    folder = Path(tempfile.mkdtemp(dir="/dev/shm" if Path("/dev/shm").is_dir() else None)).resolve()
    storm = kind(seed, folder)
    logging.getLogger("acptree").addHandler(storm)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ACPTREE_STATE_DIR", str(folder))
            state_path.cache_clear()
            # Trio's own switch for tools that need its scheduler to follow a seed.
            patch.setattr("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True)
            trio._core._run._r.seed(seed)
            trio.run(storm.run, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))
    except Exception:
        storm.faults.append(traceback.format_exc())
    finally:
        logging.getLogger("acptree").removeHandler(storm)
        shutil.rmtree(folder)
    return storm


def main(kind):
    first, count = map(int, sys.argv[1:])
    failed = 0
    for storm in filter(lambda storm: storm.faults, (play(seed, kind) for seed in range(first, first + count))):
        failed += 1
        print(*(storm.log if count == 1 else storm.log[:1]), storm.faults[0][-1500:], sep="\n", flush=True)
    print(f"{count - failed} passed, {failed} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(Storm)
