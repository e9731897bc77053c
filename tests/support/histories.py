"""Stored threads for the benchmarks, in pi's format and of varied sizes."""

import json
import random
import uuid
from pathlib import Path

from tests.support.world import World

WORDS = "the a of function returns test file change error value list because when fails naïve 日本語 config".split()  # noqa: SIM905
STAMP = "2026-01-01T00:00:00.000Z"
USAGE = {"input": 10, "output": 10, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 20, "cost": {"total": 0}}


def write_thread(place: World, messages: int, seed: int) -> str:
    """Rounds of a question, a thought with a command, its output, and an answer, which ends in "The end."."""
    dice = random.Random(seed)

    def prose(most: int) -> str:
        return " ".join(dice.choices(WORDS, k=dice.randint(3, most)))

    def said(content: list[dict[str, object]], stop: str) -> dict[str, object]:
        model = {"api": "openai-completions", "provider": "lab", "model": "smart"}
        return {"role": "assistant", "content": content, **model, "usage": USAGE, "stopReason": stop}

    bodies: list[dict[str, object]] = [{"role": "system", "content": prose(10) + " instructions" * 400}]
    for turn in range(messages // 4):
        call = {"type": "toolCall", "id": f"call_{turn}", "name": "bash", "arguments": {"command": prose(8)}}
        output = [{"type": "text", "text": prose(300)}]
        ending = "The end." if turn == messages // 4 - 1 else ""
        bodies += [
            {"role": "user", "content": [{"type": "text", "text": prose(40)}]},
            said([{"type": "thinking", "thinking": prose(60)}, call], "toolUse"),
            {"role": "toolResult", "toolCallId": call["id"], "toolName": "bash", "content": output, "isError": False},
            said([{"type": "text", "text": prose(150) + ending}], "stop"),
        ]
    thread = str(uuid.UUID(int=dice.getrandbits(128)))
    entries: list[dict[str, object]] = [
        {"type": "session", "version": 3, "id": thread, "timestamp": STAMP, "cwd": str(place.project)}
    ]
    for number, body in enumerate(bodies):
        link = {"id": f"{number:08x}", "parentId": f"{number - 1:08x}" if number else None}
        entries.append({"type": "message", **link, "timestamp": STAMP, "message": {**body, "timestamp": number}})
    folder = Path(place.home, ".pi/agent/sessions", f"--{str(place.project)[1:].replace('/', '-')}--")
    folder.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(entry, separators=(",", ":"), ensure_ascii=False) + "\n" for entry in entries)
    (folder / f"2026-01-01T00-00-00-000Z_{thread}.jsonl").write_text("".join(lines), encoding="utf-8")
    return thread
