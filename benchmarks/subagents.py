"""Whether the cost of parallel delegates, and of a plan that keeps changing, grows no faster than their number."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

from acptree.conformance.model import Call
from benchmarks.table import Row, take_turns
from tests.support.editor import ZED
from tests.support.lab import FAKES
from tests.support.world import ACPTREE, Client, Json, World, since, world

DELEGATES = 20
FEW_DELEGATES = 5
CALLS = 50
UPDATES = 1_000
FEW_UPDATES = 100
NOISE = 1.2

ENV = {
    "PI_ACP_EXTRA_AGENTS": json.dumps({"puppet": {"command": sys.executable, "args": [str(FAKES / "acp_agent.py")]}})
}
CHECKLIST = """export default (pi) => pi.registerCommand("tick", { handler: async (count, ctx) => {
  for (let n = 1; n <= Number(count); n++) {
    const steps = Array.from({ length: 20 }, (_, step) => `${step < n % 20 ? "☑" : "☐"} Step ${step} of round ${n}`);
    ctx.ui.setWidget("plan", steps);
    await new Promise((resolve) => setTimeout(resolve, 1));
  } } });"""


class WithSubagents(Client):
    capabilities = ZED | {"subagents": {}}


def turn(kind: type[Client], place: World, warm_up: str, prompt: str, last_words: str) -> dict[str, float]:
    updates: list[Json] = []
    with kind([ACPTREE, "pi", "--no-spare"], place, ENV) as client:
        thread = client.new()
        client.prompt(thread, warm_up)
        client.on_update = updates.append
        before = sum(client.own()[0].cpu_times()[:2])
        started = time.perf_counter()
        client.prompt(thread, prompt)
        wall = since(started)
        cpu = 1000 * (sum(client.own()[0].cpu_times()[:2]) - before)
    sent = json.dumps(updates)
    assert last_words in sent
    return {"wall": wall, "cpu": cpu, "kB": len(sent) / 1000}


def compared(measure: str, found: dict[str, dict[str, float]], many: int, few: int) -> Iterator[Row]:
    times = many // few
    for figure, words, unit in (("wall", "Time", "ms"), ("cpu", "Adapter CPU", "ms"), ("kB", "Updates", "kB")):
        ours = found["many"][figure]
        other = found["few"][figure] * times
        yield Row(f"{words} for {measure}", unit, ours, f"{times} turns of {few}", other, "linear", at_most=NOISE)


def rows(rounds: int) -> Iterator[Row]:
    call = {"sessionUpdate": "tool_call", "status": "completed"}
    task = json.dumps([["update", {**call, "toolCallId": str(n), "title": f"Call {n}"}] for n in range(CALLS)])
    with world() as place:
        subprocess.run([ACPTREE, "setup", "pi-extension"], env=place.env, check=True, capture_output=True)
        (place.home / ".pi/agent/extensions/checklist.js").write_text(CHECKLIST, encoding="utf-8")
        for count in (1, FEW_DELEGATES, DELEGATES):
            place.script[f"Use {count}."] = [[Call("puppet", {"prompt": task}) for _ in range(count)], "done"]
        for kind, shown in ((WithSubagents, "as sessions"), (Client, "in cards")):
            sizes = {"many": DELEGATES, "few": FEW_DELEGATES}
            last = f"Call {CALLS - 1}"
            sides = {name: partial(turn, kind, place, "Use 1.", f"Use {n}.", last) for name, n in sizes.items()}
            found = take_turns(min(rounds, 3), sides)
            yield from compared(f"{DELEGATES} parallel delegates, {shown}", found, DELEGATES, FEW_DELEGATES)
        sizes = {"many": UPDATES, "few": FEW_UPDATES}
        sides = {name: partial(turn, Client, place, "/tick 1", f"/tick {n}", f"round {n}") for name, n in sizes.items()}
        yield from compared(f"a plan of {UPDATES:,} updates", take_turns(min(rounds, 3), sides), UPDATES, FEW_UPDATES)
