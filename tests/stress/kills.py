"""A seeded campaign of real kills: python -m tests.stress.kills acptree|pi-acp [--rounds 500] [--blindfold]

A round is one fault at a random moment of a turn, a start-up, a load, idle time or a wake, and then a load of the
thread. A sitting is 25 rounds on one thread of real pi, in a scratch home of its own. Only its own processes are ever
signalled.
"""

import argparse
import random
import re
import sys
import threading
import time
import traceback
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from acptree.conformance.model import Call, Pause, Request, Step, Text
from acptree.supervision.process.system import BLINDFOLD
from tests.stress.kill_rig import GONE_SECONDS, HANG_SECONDS, MARKER, OWNER, SLEEP_SECONDS, Hit, KillRig, until
from tests.support.editor import Call as Pending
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
SITTING = 25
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


class Sitting(KillRig):
    """A series of rounds on one thread."""

    patience: float = GONE_SECONDS  # how long its processes may live on once the editor has left

    def __init__(self, name: str, place: World, seed: str, *, mcp: bool = True, blindfold: bool = False) -> None:
        super().__init__(name, COMMANDS[name], place, mcp=mcp, blindfold=blindfold)
        self.seed = seed

    def script(self, key: str, stages: list[threading.Event], struck: threading.Event, delegating: bool) -> None:
        """Script a turn: words, then tools that leave jobs behind, then words that last until the fault."""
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
                results = "\n".join(result.text for result in request.results)
                earlier = re.findall(r"Helped\..*?([0-9a-f-]{36})\s*$", results, re.S | re.M)
                arguments = {"prompt": f"Help {key[::-1]}"}
                if earlier:
                    arguments["session"] = earlier[-1]
                yield Call("helper", arguments)
            stages[2].set()

        def last(request: Request) -> Iterator[Step]:
            stages[4].set()
            yield from (Text("Nearly "), Pause(until=struck), Pause(0.1), Text(f"done {key}"))

        def helping(request: Request) -> Iterator[Step]:
            stages[3].set()
            yield Call("bash", {"command": f"echo {key}-help >> ran; {jobs} sleep 0.3"})

        self.place.script[key] = [first, last]
        self.place.script[key[::-1]] = [helping, "Helped."]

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
        if fault == "delegate":
            stage = dice.choice([2, 3, 3, 4])
        else:
            stage = dice.choice([0, 1, 2, 2, 3 if delegating else 2, 4])
        turn = self.thread.start(key)
        until(lambda: stage == 0 or any(each.is_set() for each in stages[stage:]), HANG_SECONDS, 0.01)
        time.sleep(dice.uniform(0, 0.3 if stage else 0.02))
        hit = self.strike(fault, dice)
        if fault == "freeze":
            self.thread.cancel()
            until(lambda: turn.call.answered or self.editor.ended, HANG_SECONDS)
        struck.set()
        harm = self.aftermath(fault, hit, [turn.call])
        if hit:
            with suppress(psutil.Error):
                hit[0].resume()
        if turn.call.answered and turn.call.response().get("result", {}).get("stopReason") == "end_turn":
            harm["untrue"] = not self.said(turn, f"done {key}")
        return harm

    def start_up(self, dice: random.Random, key: str) -> list[Pending]:
        """Start a new adapter, as an editor that restores its window does: load the thread, and open others."""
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
        """Run a whole turn, and leave the thread idle while that turn's jobs still run."""
        finish = threading.Event()
        finish.set()
        self.script(key, [threading.Event() for _ in range(5)], finish, delegating=False)
        if self.thread.say(key).stop == "end_turn":
            self.finished = key
        time.sleep(dice.uniform(0, 1))
        return []

    def wake(self, dice: random.Random, key: str) -> list[Pending]:
        """Send a prompt to a thread that sleeps, or is just falling asleep."""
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
            if "spare" in fault:
                opened.append(self.thread.id)  # With the thread closed too, its next load needs the spare.
            for thread_id in filter(None, opened):
                editor.request("session/close", sessionId=thread_id).response()
        return harm

    def aftermath(self, fault: str, hit: Hit | None, calls: list[Pending]) -> Counter[str]:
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
            if time.monotonic() < deadline:
                for result in sit(options.adapter, seed, count, deadline, kind, **setting):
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
