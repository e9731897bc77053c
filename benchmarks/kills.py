"""A seeded campaign of real kills: python -m benchmarks.kills acptree|pi-acp [--rounds 500]

A round is one turn of real pi, one fault at a random moment of it, and then a load of the thread. A sitting is 25
rounds on one thread, in a scratch home of its own. Only processes of the sitting itself are ever signalled.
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
from benchmarks.world import ACPTREE, PEER, World, world
from tests.harness.editor import Editor, Refusal, Stdio, Thread, Turn
from tests.harness.lab import alive

COMMANDS = {"acptree": [ACPTREE, "pi", "--mcp", "--no-spare"], "pi-acp": [PEER]}
# pi-acp has no keeper, starts no MCP server and has no delegates.
FAULTS = {
    "acptree": ("adapter", "keeper", "engine", "server", "delegate", "freeze"),
    "pi-acp": ("adapter", "engine", "freeze"),
}
SERVER = Path(__file__).with_name("mcp_server.py")
MARKER = "KILL_CAMPAIGN"
SITTING = 25
GONE_SECONDS, HANG_SECONDS = 5, 30
HARMS = {
    "left": "Processes left",
    "twice": "Prompts run twice",
    "hung": "Turns that hang",
    "lost": "Threads that no longer load",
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
        if any(word.endswith("keeper.py") for word in words):
            return "keeper"
        if str(SERVER) in words or "mcp" in words:
            return "server"
        if words[:1] == ["pi"] or "rpc" in words or ACPTREE in words:
            return "delegate" if "ACPTREE_DEPTH" in process.environ() else "engine"
    return "job"


def below(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return list(filter(alive, process.children(recursive=True)))
    return []


class Sitting:
    def __init__(self, name: str, place: World, seed: str) -> None:
        self.name, self.place, self.seed = name, place, seed
        self.mark, self.log = uuid.uuid4().hex, place.home / "stderr.log"
        self.env, self.servers = place.env | {MARKER: self.mark}, []
        self.finished: str | None = None  # the latest prompt known to have ended well, which a load must show
        if name == "acptree":
            helper = {"command": ACPTREE, "args": ["pi", "--no-spare"]}
            self.env["PI_ACP_EXTRA_AGENTS"] = json.dumps({"helper": helper})
            self.servers = [{"name": "slow", "command": sys.executable, "args": ["-P", str(SERVER)], "env": []}]
            subprocess.run([ACPTREE, "setup", "pi-extension"], env=self.env, check=True, capture_output=True)

    def marked(self) -> list[psutil.Process]:
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if (process := psutil.Process(pid)).environ().get(MARKER) == self.mark and alive(process):
                    found.append(process)
        return found

    def start_adapter(self) -> None:
        self.editor = Editor(Stdio(COMMANDS[self.name], self.env, self.place.project, self.log), self.place.project)
        self.adapter = psutil.Process(self.editor.adapter.pid)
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
        jobs = f"nohup sleep 900 >/dev/null 2>&1 & env -i {MARKER}={self.mark} setsid sleep 900 >/dev/null 2>&1 &"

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

        self.place.script[key], self.place.script[key[::-1]] = [first, last], [helping, "Helped."]

    def strike(self, fault: str, dice: random.Random) -> tuple[psutil.Process, list[psutil.Process]] | None:
        """The victim, and what must go with it."""
        if fault == "adapter":
            doomed = below(self.adapter)
            dice.choice([os.kill, os.killpg])(self.adapter.pid, signal.SIGKILL)  # Zed kills the group.
            return self.adapter, doomed
        kind, choice, found = "engine" if fault == "freeze" else fault, dice.random(), []
        if not until(lambda: found.extend(p for p in below(self.adapter) if role(p) == kind) or found, HANG_SECONDS):
            return None
        victim = sorted(found, key=psutil.Process.create_time)[int(choice * len(found))]
        with suppress(psutil.Error):
            doomed = below(parent if role(parent := victim.parent()) == "keeper" else victim)
            victim.send_signal(signal.SIGSTOP if fault == "freeze" else signal.SIGKILL)
            return victim, doomed
        return None

    def left(self, doomed: list[psutil.Process]) -> list[psutil.Process]:
        """What should have gone, and whatever else no running adapter holds."""
        marked = self.marked()
        owned = {self.adapter, *below(self.adapter)}
        return list(filter(alive, {*doomed, *(process for process in marked if process not in owned)}))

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
        if fine := turn.call.result()["stopReason"] == "end_turn" and self.said(turn, f"fine {key}"):
            self.finished = key
        return fine

    def said(self, turn: Turn, text: str) -> bool:
        chunks = self.thread.updates(turn.call.sent_at).of("agent_message_chunk")
        return text in "".join(chunk["content"].get("text", "") for chunk in chunks)

    def play(self, number: int) -> tuple[str, Counter[str]]:
        dice, key, harm = random.Random(f"{self.seed}/{number}"), uuid.uuid4().hex, Counter[str]()
        fault = dice.choice(FAULTS[self.name])
        delegating = bool(self.servers) and (fault == "delegate" or dice.random() < 0.2)
        stages, struck = [threading.Event() for _ in range(5)], threading.Event()
        self.script(key, stages, struck, delegating)
        stage = dice.choice([2, 3, 3, 4] if fault == "delegate" else [0, 1, 2, 2, 3 if delegating else 2, 4])
        turn = self.thread.start(key)
        until(lambda: stage == 0 or any(each.is_set() for each in stages[stage:]), HANG_SECONDS, 0.01)
        time.sleep(dice.uniform(0, 0.3 if stage else 0.02))
        hit = self.strike(fault, dice)
        if fault == "freeze":
            self.thread.cancel()
        else:
            struck.set()
        harm["rounds" if hit else "missed"] += 1
        victim, doomed = hit or (self.adapter, [])

        def over() -> bool:
            return turn.call.answered or self.editor.ended

        if fault == "freeze":
            until(over, HANG_SECONDS)
            struck.set()
        # A frozen engine that was never killed still has its owner, so nothing of it is left over.
        if hit and (fault != "freeze" or until(lambda: not alive(victim), 1)):
            until(lambda: not self.left(doomed), GONE_SECONDS, 0.3)
            harm["left"] = len(left := self.left(doomed))
            self.end(left)
        harm["hung"] = not until(over, 0 if fault == "freeze" else HANG_SECONDS)
        with suppress(psutil.Error):
            victim.resume()
        if turn.call.answered and turn.call.response().get("result", {}).get("stopReason") == "end_turn":
            harm["untrue"] = not self.said(turn, f"done {key}")
        if fault == "adapter" or harm["hung"] or not self.works():
            harm["restart"] = fault != "adapter"
            self.end_everything()
            self.start_adapter()
            harm["lost"] = not self.works()
        harm["twice"] = self.repeats(key)
        harm.update(self.effects(key))
        if any(harm[each] for each in (*HARMS, "missed")):
            print(f"{self.seed}/{number}: {fault} at stage {stage}: {dict(+harm)}", file=sys.stderr, flush=True)
        if harm["lost"]:
            self.begin()
        return fault, harm

    def begin(self) -> None:
        self.thread: Thread = self.editor.new(mcpServers=self.servers)
        assert self.greet(), self.log.read_text()


def sit(name: str, seed: str, rounds: int, deadline: float = float("inf")) -> Iterator[tuple[str, Counter[str]]]:
    with world() as place:
        sitting = Sitting(name, place, seed)
        try:
            sitting.start_adapter()
            sitting.begin()
            yield from (sitting.play(number) for number in range(rounds) if time.monotonic() < deadline)
            # Whatever a round overlooked is still there once the editor has left.
            sitting.editor.adapter.stdin.close()
            until(lambda: not sitting.marked(), GONE_SECONDS, 0.3)
            yield "end", Counter(left=len(sitting.marked()))
        finally:
            sitting.end_everything()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kills", description=__doc__.partition(":")[0])
    parser.add_argument("adapter", choices=COMMANDS)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lanes", type=int, default=4, help="sittings that run side by side (default: 4)")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="begin no round after this long")
    options = parser.parse_args()
    deadline = time.monotonic() + options.minutes * 60
    totals: dict[str, Counter[str]] = defaultdict(Counter)

    def run(first: int) -> list[tuple[str, Counter[str]]]:
        seed, count, results = f"{options.seed}/{first // SITTING}", min(SITTING, options.rounds - first), []
        try:
            for result in sit(options.adapter, seed, count, deadline) if time.monotonic() < deadline else ():
                results.append(result)
        except Exception:
            traceback.print_exc()
            results.append(("end", Counter(broken=1)))
        print(f"{seed}: {dict(sum((harm for _, harm in results), Counter()))}", file=sys.stderr, flush=True)
        return results

    with ThreadPoolExecutor(options.lanes) as lanes:
        for results in lanes.map(run, range(0, options.rounds, SITTING)):
            for fault, harm in results:
                totals[fault] += harm
                totals["all"] += harm
    print(f"| Fault | Rounds | {' | '.join(HARMS.values())} |\n|---|{'--:|' * (len(HARMS) + 1)}")
    for fault in (*FAULTS[options.adapter], "end", "all"):
        print(f"| {fault} | {' | '.join(str(totals[fault][each]) for each in ('rounds', *HARMS))} |")
    print(f"\nRounds whose victim could not be found: {totals['all']['missed']}")
    print("Ran: {-shell} commands, {-mcp} MCP calls, {-help} delegated tasks".format_map(totals["all"]))
    print(f"Sittings that broke off: {totals['all']['broken']}")
    return any(totals["all"][each] for each in (*HARMS, "broken"))


if __name__ == "__main__":
    sys.exit(main())
