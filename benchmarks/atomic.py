"""Streaming through `acptree atomic` beside `acptree pi`, both over real pi; and a long workflow run in the fake."""

import json
from collections.abc import Iterator
from functools import partial

from benchmarks.pi import TOKENS
from benchmarks.table import Row, take_turns
from benchmarks.zcode import streaming
from tests.support.fakes.atomic.rig import install
from tests.support.world import ACPTREE, PI, Client, Json, World, world

STAGES = 1_000
FEW_STAGES = 100
STAGE_SECONDS = 0.005


def workflow_traffic(place: World, stages: int) -> dict[str, float]:
    """What the editor is sent about one run."""
    updates: list[Json] = []
    env = {
        "ATOMIC_ACP_ATOMIC_COMMAND": str(install(place.home / "fake", "fake/main.py")),
        "FAKE_HOME": str(place.home / "fake"),
        "FAKE_STAGE_SECONDS": str(STAGE_SECONDS),
    }
    with Client([ACPTREE, "atomic"], place, env) as client:
        thread = client.new()
        client.on_update = lambda update: "toolCallId" in update and updates.append(update)
        client.prompt(thread, f"/workflow {stages}")
    assert json.dumps(updates[-1]).count("completed step") == stages
    return {"kB": sum(len(json.dumps(update)) for update in updates) / 1000}


def rows(rounds: int) -> Iterator[Row]:
    with world() as place:
        adapters = {"atomic": [ACPTREE, "atomic", "--command", PI], "pi": [ACPTREE, "pi", "--no-spare"]}
        found = take_turns(rounds, {name: partial(streaming, command, place) for name, command in adapters.items()})
        measure = f"Adapter CPU for {TOKENS:,} tokens as Atomic, with pi standing in"
        yield Row(measure, "ms", found["atomic"]["ms"], "as pi", found["pi"]["ms"], "no more")

        sizes = {"many": STAGES, "few": FEW_STAGES}
        found = take_turns(min(rounds, 3), {name: partial(workflow_traffic, place, n) for name, n in sizes.items()})
    times = STAGES // FEW_STAGES
    measure = f"Updates for a workflow run of {STAGES:,} stages"
    beside = f"{times} runs of {FEW_STAGES}"
    yield Row(measure, "kB", found["many"]["kB"], beside, found["few"]["kB"] * times, "no more")
