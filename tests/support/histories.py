"""Stored threads for the benchmarks, in pi's format and of varied sizes."""

import base64
import json
import random
import uuid
from pathlib import Path

from tests.support.world import Json, World

WORDS = "the a of function returns test file change error value list because when fails naïve 日本語 config".split()  # noqa: SIM905
STAMP = "2026-01-01T00:00:00.000Z"
USAGE = {"input": 10, "output": 10, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 20, "cost": {"total": 0}}


def prose(dice: random.Random, most: int) -> str:
    return " ".join(dice.choices(WORDS, k=dice.randint(3, most)))


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def said(content: list[Json], stop: str) -> Json:
    model = {"api": "openai-completions", "provider": "lab", "model": "smart"}
    return {"role": "assistant", "content": content, **model, "usage": USAGE, "stopReason": stop}


def result(call: Json, output: str, **more: object) -> Json:
    named = {"toolCallId": call["id"], "toolName": call["name"]}
    return {"role": "toolResult", **named, "content": [text(output)], "isError": False, **more}


def write_thread(place: World, messages: int, seed: int) -> str:
    """Rounds of a question, a thought with a command, its output, and an answer, which ends in "The end."."""
    dice = random.Random(seed)
    bodies: list[Json] = [{"role": "system", "content": prose(dice, 10) + " instructions" * 400}]
    for turn in range(messages // 4):
        call = {"type": "toolCall", "id": f"call_{turn}", "name": "bash", "arguments": {"command": prose(dice, 8)}}
        output = prose(dice, 300)
        ending = "The end." if turn == messages // 4 - 1 else ""
        bodies += [
            {"role": "user", "content": [text(prose(dice, 40))]},
            said([{"type": "thinking", "thinking": prose(dice, 60)}, call], "toolUse"),
            result(call, output),
            said([text(prose(dice, 150) + ending)], "stop"),
        ]
    return store(place, dice, [(number - 1, body) for number, body in enumerate(bodies)])


def write_working_thread(place: World, turns: int) -> str:
    """Turns that read, edit, write and test. Every 25th has a screenshot, and every 10th was gone back from."""
    dice = random.Random(turns)
    number = iter(range(10**9))
    linked: list[tuple[int, Json]] = []
    tip = -1

    def code(lines: int) -> str:
        return "".join(f'    value = "{prose(dice, 8)}"  # {line}\n' for line in range(lines))

    def call(name: str, **arguments: object) -> Json:
        return {"type": "toolCall", "id": f"call_{next(number)}", "name": name, "arguments": arguments}

    def step() -> list[tuple[Json, Json]]:
        path = f"src/module_{dice.randrange(40)}.py"
        old = code(1)
        new = code(1)
        patch = f"--- {path}\n+++ {path}\n@@ -7,1 +7,1 @@\n-{old}+{new}"
        edited = {"details": {"diff": patch, "patch": patch, "firstChangedLine": 7}}
        choices = [
            [(call("read", path=f"src/module_{each}.py"), code(dice.randint(20, 200)), {}) for each in range(2)],
            [(call("edit", path=path, edits=[{"oldText": old, "newText": new}]), f"Edited {path}.", edited)],
            [(call("write", path=path, content=code(40)), f"Wrote {path}.", {})],
            [
                (
                    call("bash", command="pytest -q"),
                    "".join(f"\x1b[32m{line}\x1b[0m\n" for line in code(30).splitlines()),
                    {},
                )
            ],
        ]
        return [(made, result(made, output, **more)) for made, output, more in dice.choice(choices)]

    for turn in range(turns):
        picture = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(dice.randbytes(150_000)).decode()}
        bodies = [{"role": "user", "content": [text(prose(dice, 60)), *[picture] * (turn % 25 == 3)]}]
        for _ in range(dice.randint(0, 6)):
            calls, results = zip(*step(), strict=True)
            bodies += [said([{"type": "thinking", "thinking": prose(dice, 80)}, *calls], "toolUse"), *results]
        bodies.append(said([text(prose(dice, 200) + "The end." * (turn == turns - 1))], "stop"))
        before = tip
        for body in bodies:
            linked.append((tip, body))
            tip = len(linked) - 1
        tip = before if turn % 10 == 5 else tip
    return store(place, dice, linked)


def store(place: World, dice: random.Random, linked: list[tuple[int, Json]]) -> str:
    """Each message comes with the number of its parent. Returns the thread's id."""
    thread = str(uuid.UUID(int=dice.getrandbits(128)))
    entries: list[Json] = [
        {"type": "session", "version": 3, "id": thread, "timestamp": STAMP, "cwd": str(place.project)}
    ]
    for number, (parent, body) in enumerate(linked):
        link = {"id": f"{number:08x}", "parentId": f"{parent:08x}" if parent >= 0 else None}
        entries.append({"type": "message", **link, "timestamp": STAMP, "message": {**body, "timestamp": number}})
    folder = Path(place.home, ".pi/agent/sessions", f"--{str(place.project)[1:].replace('/', '-')}--")
    folder.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(entry, separators=(",", ":"), ensure_ascii=False) + "\n" for entry in entries)
    (folder / f"2026-01-01T00-00-00-000Z_{thread}.jsonl").write_text("".join(lines), encoding="utf-8")
    return thread
