"""Turns that are heavy in one way each, through acptree in both versions, through pi-acp, and in pi run bare."""

import base64
import random
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from acptree.conformance.model import Call, Text
from benchmarks.table import Row, take_turns
from tests.support.world import ACPTREE, PEER, PI, Client, Json, Program, World, since, world

Workload = Callable[[World], list[Json]]  # prepares the project and the model, and returns the prompt


def ask(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]


def long_output(place: World) -> list[Json]:
    command = "for round in $(seq 20); do seq -f 'line %g of the build log, in some detail' 6000; sleep 0.02; done"
    place.script["output"] = [[Call("bash", {"command": command})], "done"]
    return ask("output")


def big_diff(place: World) -> list[Json]:
    lines = [f"value_{number} = compute({number % 97})\n" for number in range(20_000)]
    (place.project / "big.py").write_text("".join(lines))
    edits = [{"oldText": line, "newText": line.upper()} for line in lines[1::200]]
    rewritten = "".join(line.upper() if number % 50 == 0 else line for number, line in enumerate(lines))
    calls = [Call("write", {"path": "big.py", "content": rewritten}), Call("edit", {"path": "big.py", "edits": edits})]
    place.script["diff"] = [[calls[0]], [calls[1]], "done"]
    return ask("diff")


def image(place: World) -> list[Json]:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    side = 800
    dice = random.Random(1)
    pixels = zlib.compress(b"".join(b"\0" + dice.randbytes(3 * side) for _ in range(side)), 1)
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return [*ask("image"), {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png).decode()}]


def other_scripts(place: World) -> list[Json]:
    words = ["関数を", "返します。", "файл ", "изменён ", "ملف ", "🙂 ", "naïve\n", '"引用" ']
    place.script["scripts"] = [[Text(word) for word in random.Random(2).choices(words, k=5_000)]]
    return ask("scripts")


def many_calls(place: World) -> list[Json]:
    (place.project / "small.txt").write_text("a short line\n" * 40)
    place.script["calls"] = [*([Call("read", {"path": "small.txt"}) for _ in range(20)] for _ in range(10)), "done"]
    return ask("calls")


WORKLOADS: dict[str, Workload] = {
    "5 MB of command output": long_output,
    "an edit and a rewrite of a 20,000-line file": big_diff,
    "a 2 MB image": image,
    "5,000 tokens in Japanese, Russian and Arabic": other_scripts,
    "200 tool calls": many_calls,
}


def through(command: list[str], version: int, place: World) -> dict[str, float]:
    figures = {}
    with Client(command, place, version=version) as client:
        for name, prepare in WORKLOADS.items():
            prompt = prepare(place)  # A file that is newer than the thread could not be replaced unread.
            thread = client.new()
            client.prompt(thread, "hello")
            cpu = client.cpu_ms()
            started = time.perf_counter()
            client.prompt(thread, prompt)
            figures |= {f"{name} wall": since(started), f"{name} cpu": client.cpu_ms() - cpu}
    return figures


def bare(place: World) -> dict[str, float]:
    figures = {}
    for name, prepare in WORKLOADS.items():
        with Program([PI, "--mode", "rpc", "--no-themes"], place) as pi:
            for text, *images in (ask("hello"), prepare(place)):
                started = time.perf_counter()
                pi.send({"type": "prompt", "message": text["text"], "images": images})
                pi.until(lambda record: record["type"] == "agent_settled")
            figures[f"{name} wall"] = since(started)
    return figures


def rows(rounds: int) -> Iterator[Row]:
    ours = [ACPTREE, "pi", "--no-spare"]
    with world() as place:
        settings = place.home / ".pi/agent/settings.json"
        settings.write_text(settings.read_text().replace('"retry"', '"quietStartup": true, "retry"'))
        sides = {"v1": partial(through, ours, 1), "v2": partial(through, ours, 2), "peer": partial(through, [PEER], 1)}
        found = take_turns(
            max(1, rounds // 2), {name: partial(run, place) for name, run in (sides | {"pi": bare}).items()}
        )
    for name in WORKLOADS:
        yield Row(f"A turn with {name}", "ms", found["v1"][f"{name} wall"], "bare pi", found["pi"][f"{name} wall"])
        for version in ("v1", "v2"):
            measure = f"Adapter CPU for {name}, {version}"
            yield Row(measure, "ms", found[version][f"{name} cpu"], "pi-acp", found["peer"][f"{name} cpu"])
