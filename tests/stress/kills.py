"""A seeded campaign of real kills: python -m tests.stress.kills acptree|pi-acp [--rounds 500] [--blindfold]

A round is one fault at a random moment of a turn, a start-up, a load, idle time or a wake, and then a load of the
thread. A sitting is 25 rounds on one thread of real pi, in a scratch home of its own. Only its own processes are ever
signalled.
"""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from acptree.conformance.model import Call, Pause, Request, Step, Text
from acptree.supervision.process.system import BLINDFOLD
from tests.support.editor import Call as Pending
from tests.support.editor import Editor, Refusal, Stdio, Thread, Turn
from tests.support.lab import alive
from tests.support.world import ACPTREE, PEER, World, world

COMMANDS = {"acptree": [ACPTREE, "pi"], "pi-acp": [PEER]}
ANY_TIME = ("adapter", "owners", "keeper", "engine")
# By phase. pi-acp has no keeper and no spare, starts no MCP server and has no delegates.
FAULTS = {
    "acptree": {
        "turn": (*ANY_TIME, "server", "delegate", "freeze"),
        "start-up": (*ANY_TIME, "adapter"),
        "load": ANY_TIME,
        "idle": (*ANY_TIME, "server", "spare", "frozen spare"),
        "wake": ANY_TIME,
    },
    "pi-acp": {"turn": ("adapter", "engine", "freeze")},
}
SHARES = {"turn": 2, "start-up": 1, "load": 1, "idle": 1, "wake": 1}
SERVER = Path(__file__).with_name("mcp_server.py")
MARKER = "KILL_CAMPAIGN"
OWNER = "KILL_CAMPAIGN_OWNER"
SITTING = 25
GONE_SECONDS = 5
HANG_SECONDS = 30
SLEEP_SECONDS = 2
HARMS = {
    "left": "Processes left",
    "locks": "Lock folders left",
    "twice": "Prompts run twice",
    "hung": "Requests that hang",
    "lost": "Threads that no longer load",
    "turns": "Turns lost with their client",
    "untrue": "Unfinished turns called a success",
    "restart": "Needed a new adapter",
}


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
            return "delegate" if "ACPTREE_DEPTH" in process.environ() else "spare" if held else "engine"
    return "job"


def below(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return list(filter(alive, process.children(recursive=True)))
    return []


class Sitting:
    patience: float = GONE_SECONDS  # once its editor has left

    def __init__(self, name: str, place: World, seed: str, *, mcp: bool = True, blindfold: bool = False) -> None:
        self.name = name
        self.place = place
        self.seed = seed
        self.mark = uuid.uuid4().hex
        self.log = place.home / "stderr.log"
        self.env = place.env | {MARKER: self.mark} | ({BLINDFOLD: "1"} if blindfold else {})
        self.command = COMMANDS[name]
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
        until(lambda: self.end(left := self.marked()) or not left, 10)
        self.editor.close()

    # One round

    def script(self, key: str, stages: list[threading.Event], struck: threading.Event, delegating: bool) -> None:
        """Words, then tools that leave jobs behind, then words that do not end until the fault has happened."""
        # Without a subreaper, a job that both leaves its session and hides its environment can escape.
        detach = "" if BLINDFOLD in self.env else "setsid"
        ways = (f"{OWNER}=$PPID nohup", f"env -i {OWNER}=$PPID {MARKER}={self.mark} {detach}")
        jobs = " ".join(f"{way} sleep 900 >/dev/null 2>&1 &" for way in ways)

        def first(request: Request) -> Iterator[Step]:
            stages[1].set()
            yield from (Text("Let me "), Pause(0.15), Text("look."))
            yield Call("bash", {"command": f"echo {key} >> ran; {jobs} sleep 0.3"})
            if self.servers:
                yield Call("mcp__slow__work", {"key": f"{key}-mcp"})
            if delegating:
                earlier = re.findall(
                    r"Helped\..*?([0-9a-f-]{36})\s*$", "\n".join(r.text for r in request.results), re.S | re.M
                )
                yield Call("helper", {"prompt": f"Help {key[::-1]}", **({"session": earlier[-1]} if earlier else {})})
            stages[2].set()

        def last(request: Request) -> Iterator[Step]:
            stages[4].set()
            yield from (Text("Nearly "), Pause(until=struck), Pause(0.1), Text(f"done {key}"))

        def helping(request: Request) -> Iterator[Step]:
            stages[3].set()
            yield from (Call("bash", {"command": f"echo {key}-help >> ran; {jobs} sleep 0.3"}),)

        self.place.script[key] = [first, last]
        self.place.script[key[::-1]] = [helping, "Helped."]

    def strike(self, fault: str, dice: random.Random) -> tuple[psutil.Process, list[psutil.Process]] | None:
        """The victim, and what must go with it."""
        if fault == "adapter":
            doomed = below(self.adapter)
            dice.choice([os.kill, os.killpg])(self.adapter.pid, signal.SIGKILL)  # Zed kills the group.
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
            doomed = below(parent if role(parent := victim.parent()) == "keeper" else victim)
            victim.send_signal(signal.SIGKILL if kind == fault else signal.SIGSTOP)
            return victim, [] if fault == "frozen spare" else doomed
        # A command looks like pi between its fork and its exec, and can be gone by now.
        return self.strike(fault, dice)

    def left(self, doomed: list[psutil.Process]) -> list[psutil.Process]:
        """What should have gone, and whatever else no running adapter holds."""
        marked = self.marked()
        owned = {self.adapter, *below(self.adapter)}
        owners = {str(process.pid) for process in owned}

        def has_owner(process: psutil.Process) -> bool:
            # Without a subreaper, a job is no longer below the pi that started it.
            with suppress(psutil.Error):
                return process in owned or (BLINDFOLD in self.env and process.environ().get(OWNER) in owners)
            return False

        return list(filter(alive, {*doomed, *(process for process in marked if not has_owner(process))}))

    def locks(self) -> set[tuple[Path, int]]:
        found = set()
        # The lock of pi's folder as a whole lies beside that folder.
        for path in (*self.place.home.glob(".pi/*.lock"), *self.place.home.glob(".pi/agent/*.lock")):
            with suppress(FileNotFoundError):
                found.add((path, path.stat().st_ino))
        return found

    def new_stale_locks(self) -> int:
        """pi's lock folders that do not go. They stay in place, so that the next pi meets them as it would."""
        stale = self.locks() - self.counted_locks
        until(lambda: stale.intersection_update(self.locks()) or not stale, GONE_SECONDS)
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
        """How often each tool of this prompt really ran."""
        file = self.place.project / "ran"
        lines = file.read_text().split() if file.exists() else ()
        return Counter(line.removeprefix(key) or "-shell" for line in lines if line.startswith(key))

    def works(self) -> bool:
        """Whether the thread loads, with its history, and answers."""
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

    def play(self, number: int) -> tuple[tuple[str, str], Counter[str]]:
        dice = random.Random(f"{self.seed}/{number}")
        key = uuid.uuid4().hex
        phases = {phase: faults for phase, faults in FAULTS[self.name].items() if self.servers or phase != "wake"}
        [phase] = dice.choices(list(phases), [SHARES[each] for each in phases])
        fault = dice.choice([each for each in phases[phase] if self.servers or each != "server"])
        if phase == "turn":
            harm = self.during_turn(fault, dice, key)
        else:
            begin = {"start-up": self.start_up, "load": self.load, "idle": self.idle, "wake": self.wake}[phase]
            harm = self.outside_turn(fault, dice, begin(dice, key))
        broken = fault == "adapter" or harm["hung"] or not self.works()
        errors = [message["error"]["message"] for message in self.editor.messages if "error" in message][-2:]
        if broken:
            harm["restart"] = fault != "adapter"
            self.end_everything()
            self.start_adapter()
            harm["lost"] = not self.works()
        harm["twice"] = self.repeats(key)
        harm.update(self.effects(key))
        if any(harm[each] for each in (*HARMS, "missed")):
            print(f"{self.seed}/{number}: {fault} during {phase}: {dict(+harm)} {errors}", file=sys.stderr, flush=True)
        if harm["lost"]:
            self.begin()
        return (phase, fault), harm

    def during_turn(self, fault: str, dice: random.Random, key: str) -> Counter[str]:
        delegating = self.name == "acptree" and (fault == "delegate" or dice.random() < 0.2)
        stages = [threading.Event() for _ in range(5)]
        struck = threading.Event()
        self.script(key, stages, struck, delegating)
        stage = dice.choice([2, 3, 3, 4] if fault == "delegate" else [0, 1, 2, 2, 3 if delegating else 2, 4])
        turn = self.thread.start(key)
        until(lambda: stage == 0 or any(each.is_set() for each in stages[stage:]), HANG_SECONDS, 0.01)
        time.sleep(dice.uniform(0, 0.3 if stage else 0.02))
        hit = self.strike(fault, dice)
        if fault == "freeze":
            self.thread.cancel()
            until(lambda: turn.call.answered or self.editor.ended, HANG_SECONDS)
        struck.set()
        harm = self.aftermath(fault, hit, [turn.call])
        with suppress(psutil.Error):
            hit and hit[0].resume()
        if turn.call.answered and turn.call.response().get("result", {}).get("stopReason") == "end_turn":
            harm["untrue"] = not self.said(turn, f"done {key}")
        return harm

    def start_up(self, dice: random.Random, key: str) -> list[Pending]:
        """A new adapter, as when an editor restores its window: the thread is loaded, and others are opened."""
        self.editor.close()
        self.launch()
        calls = [self.editor.request("initialize", protocolVersion=1, clientCapabilities={})]
        calls += [self.editor.start_load(self.thread.id, mcpServers=self.servers)]
        calls += [self.editor.open("session/new") for _ in range(dice.choice([0, 1, 3]))]
        until(lambda: all(call.answered for call in calls), dice.uniform(0, 0.5 * len(calls)), 0.005)
        return calls

    def load(self, dice: random.Random, key: str) -> list[Pending]:
        self.thread.close()
        time.sleep(dice.choice([0, 0.8]))  # without a spare, or with one
        call = self.editor.start_load(self.thread.id, mcpServers=self.servers)
        until(lambda: call.answered, dice.uniform(0, 0.5), 0.005)
        return [call]

    def idle(self, dice: random.Random, key: str) -> list[Pending]:
        """After a whole turn, whose jobs still run."""
        finish = threading.Event()
        finish.set()
        self.script(key, [threading.Event() for _ in range(5)], finish, delegating=False)
        if self.thread.say(key).stop == "end_turn":
            self.finished = key
        time.sleep(dice.uniform(0, 1))
        return []

    def wake(self, dice: random.Random, key: str) -> list[Pending]:
        """A prompt for a thread that sleeps, or is just falling asleep."""
        self.thread.say("/restart")  # which ends its jobs
        time.sleep(SLEEP_SECONDS + dice.choice([dice.uniform(0, 0.1), 1]))
        self.place.script[key] = [[Text("Awake "), Pause(0.1), Text("again.")]]
        call = self.thread.start(key).call
        until(lambda: call.answered, dice.uniform(0, 0.4), 0.005)
        return [call]

    def outside_turn(self, fault: str, dice: random.Random, calls: list[Pending]) -> Counter[str]:
        editor = self.editor
        harm = self.aftermath(fault, self.strike(fault, dice), calls)
        if not editor.ended and not harm["hung"]:
            opened = [call.response().get("result", {}).get("sessionId") for call in calls]
            # With the thread closed too, its next load needs the spare.
            for thread_id in filter(None, [*opened, "spare" in fault and self.thread.id]):
                editor.request("session/close", sessionId=thread_id).response()
        return harm

    def aftermath(
        self, fault: str, hit: tuple[psutil.Process, list[psutil.Process]] | None, calls: list[Pending]
    ) -> Counter[str]:
        harm = Counter({"rounds" if hit else "missed": 1})
        editor = self.editor
        if fault == "owners":
            editor.close()
            self.start_adapter()
        # A frozen engine that was never killed still has its owner, so nothing of it is left over.
        if hit and (fault != "freeze" or until(lambda: not alive(hit[0]), 1)):
            # Until the victim has died, its children still look owned.
            until(lambda: fault == "frozen spare" or not alive(hit[0]), 1, 0.005)
            gone = until(lambda: not self.left(hit[1]), GONE_SECONDS, 0.3)
            left = [] if gone else self.left(hit[1])
            harm["left"] = len(left)
            for process in left:
                with suppress(psutil.Error):
                    print(f"{self.seed}: left {process} below {process.ppid()}: {process.cmdline()}", file=sys.stderr)
            self.end(left)
        harm["locks"] = self.new_stale_locks()
        patience = 0 if fault == "freeze" else HANG_SECONDS
        harm["hung"] = not until(lambda: editor.ended or all(call.answered for call in calls), patience)
        return harm

    def begin(self) -> None:
        self.thread: Thread = self.editor.new(mcpServers=self.servers)
        assert self.greet(), self.log.read_text()


Result = tuple[tuple[str, ...], Counter[str]]


def sit(
    name: str, seed: str, rounds: int, deadline: float = float("inf"), kind: type[Sitting] = Sitting, **setting: bool
) -> Iterator[Result]:
    with world() as place:
        sitting = kind(name, place, seed, **setting)
        try:
            sitting.start_adapter()
            sitting.begin()
            yield from (sitting.play(number) for number in range(rounds) if time.monotonic() < deadline)
            # Whatever a round overlooked is still there once the editor has left.
            sitting.editor.adapter.stdin.close()
            until(lambda: not sitting.marked(), sitting.patience, 0.3)
            yield ("end",), Counter(left=len(sitting.marked()), locks=sitting.new_stale_locks())
        finally:
            sitting.end_everything()


def main(kind: type[Sitting] = Sitting) -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.stress.kills", description=__doc__.partition(":")[0])
    parser.add_argument("adapter", choices=COMMANDS)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lanes", type=int, default=4, help="sittings that run side by side (default: 4)")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="begin no round after this long")
    parser.add_argument("--blindfold", action="store_true", help="with no subreaper and no environments, as on macOS")
    options = parser.parse_args()
    deadline = time.monotonic() + options.minutes * 60
    totals: dict[str, Counter[str]] = defaultdict(Counter)

    def run(first: int) -> list[Result]:
        seed = f"{options.seed}/{first // SITTING}"
        count = min(SITTING, options.rounds - first)
        results = []
        # Every other sitting has no flag at all.
        setting = {"mcp": first // SITTING % 2 == 0, "blindfold": options.blindfold}
        try:
            for result in (
                sit(options.adapter, seed, count, deadline, kind, **setting) if time.monotonic() < deadline else ()
            ):
                results.append(result)
        except Exception:
            traceback.print_exc()
            results.append((("end",), Counter(broken=1)))
        print(f"{seed}: {dict(sum((harm for _, harm in results), Counter()))}", file=sys.stderr, flush=True)
        return results

    with ThreadPoolExecutor(options.lanes) as lanes:
        for results in lanes.map(run, range(0, options.rounds, SITTING)):
            for rows, harm in results:
                for row in (*rows, "all"):
                    totals[row] += harm
    phases = FAULTS[options.adapter]
    print(f"| Phase or fault | Rounds | {' | '.join(HARMS.values())} |\n|---|{'--:|' * (len(HARMS) + 1)}")
    for row in (*phases, *dict.fromkeys(fault for faults in phases.values() for fault in faults), "end", "all"):
        print(f"| {row} | {' | '.join(str(totals[row][each]) for each in ('rounds', *HARMS))} |")
    print(f"\nRounds whose victim could not be found: {totals['all']['missed']}")
    print("Ran: {-shell} commands, {-mcp} MCP calls, {-help} delegated tasks".format_map(totals["all"]))
    print(f"Sittings that broke off: {totals['all']['broken']}")
    return any(totals["all"][each] for each in (*HARMS, "broken"))


if __name__ == "__main__":
    sys.exit(main())
