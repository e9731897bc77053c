"""The campaign of real kills, for durable threads: python -m tests.stress.durable_kills durable [--rounds 500]

A round kills the editor, a terminal, the host, a keeper or pi. The first two must cost no work at all.
"""

import os
import random
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter

import psutil

from tests.stress import kills
from tests.stress.kill_rig import GONE_SECONDS, HANG_SECONDS, below, until
from tests.stress.kills import Sitting
from tests.support.terminal import hosts_of
from tests.support.world import ACPTREE

GRACE = 1
VICTIMS = ("editor", "editor for good", "host", "keeper", "engine")
kills.COMMANDS["durable"] = [ACPTREE, "pi", "--durable", f"--grace={GRACE}"]
kills.FAULTS["durable"] = {"turn": (*VICTIMS, "editor", "terminal"), "load": VICTIMS, "idle": VICTIMS}


class DurableSitting(Sitting):
    """Its `adapter` is the host."""

    patience = GRACE + 2 + GONE_SECONDS  # An empty host waits 2 s for another editor.

    def marked(self) -> list[psutil.Process]:
        """The host and its keepers have none of the editor's variables."""
        hosts = hosts_of(self.place.home)
        return list({*super().marked(), *hosts, *(each for host in hosts for each in below(host))})

    def start_adapter(self) -> None:
        super().start_adapter()
        self.entry = self.adapter
        self.adapter = max(hosts_of(self.place.home), key=psutil.Process.create_time)

    def left(self, doomed: list[psutil.Process]) -> list[psutil.Process]:
        return [each for each in super().left(doomed) if each != self.entry]

    def strike(self, fault: str, dice: random.Random) -> tuple[psutil.Process, list[psutil.Process]] | None:
        if fault.startswith("editor"):
            os.killpg(self.entry.pid, signal.SIGKILL)
            return self.entry, []
        if fault == "host":
            doomed = below(self.adapter)
            self.adapter.kill()
            return self.adapter, doomed
        return super().strike(fault, dice)

    def play(self, number: int) -> tuple[tuple[str, str], Counter[str]]:
        dice = random.Random(f"{self.seed}/{number}")
        key = uuid.uuid4().hex
        phases = kills.FAULTS[self.name]
        [phase] = dice.choices(list(phases), [kills.SHARES[each] for each in phases])
        fault = dice.choice(phases[phase])
        spares_the_turn = phase == "turn" and fault in ("editor", "editor for good", "terminal")
        if spares_the_turn:
            harm = self.without_its_client(fault, dice, key)
        elif phase == "turn":
            harm = self.during_turn(fault, dice, key)
        else:
            harm = self.outside_turn(fault, dice, (self.load if phase == "load" else self.idle)(dice, key))
        if fault == "editor for good":
            until(lambda: not self.marked(), self.patience + (HANG_SECONDS if spares_the_turn else 0), 0.3)
            harm["left"] += len(self.marked())
        if fault not in ("keeper", "engine", "terminal"):
            self.editor.close()
            self.start_adapter()
        harm["lost"] = not self.works()
        if spares_the_turn:
            harm["turns"] = f"done {key}" not in self.thread.updates().text
        harm["twice"] = self.repeats(key)
        harm.update(self.effects(key))
        if any(harm[each] for each in (*kills.HARMS, "missed")):
            print(f"{self.seed}/{number}: {fault} during {phase}: {dict(+harm)}", file=sys.stderr, flush=True)
        if harm["lost"]:
            self.end_everything()
            self.start_adapter()
            self.begin()
        return (phase, fault), harm

    def without_its_client(self, fault: str, dice: random.Random, key: str) -> Counter[str]:
        """Whoever sent the prompt is killed once the model has it."""
        stages = [threading.Event() for _ in range(5)]
        struck = threading.Event()
        self.script(key, stages, struck, delegating=False)
        if fault == "terminal":
            command = [ACPTREE, "threads", "send", self.thread.id, key]
            terminal = subprocess.Popen(command, env=self.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        else:
            self.thread.start(key)
        stages[dice.choice([1, 2, 4])].wait(HANG_SECONDS)
        time.sleep(dice.uniform(0, 0.3))
        if fault == "terminal":
            terminal.kill()
            terminal.wait()
        else:
            self.strike(fault, dice)
        # Sometimes the turn goes on for longer than the grace time.
        time.sleep(dice.choice([0, 0, GRACE + 0.3]))
        struck.set()
        return Counter(rounds=1)


if __name__ == "__main__":
    sys.exit(kills.main(DurableSitting))
