"""What the sandbox adds to a command, beside Codex's and srt's. Linux only."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from acptree.conformance.model import Call
from benchmarks.table import Row, take_turns
from tests.support.world import ACPTREE, CACHE, Client, World, since, world

COMMANDS = 20
FILES = 5_000
CODEX = "`codex sandbox`"
SRT = "srt as a library"
_SRT_PACKAGE = CACHE / "srt/node_modules/@anthropic-ai/sandbox-runtime/dist/index.js"
# It prints the milliseconds that srt adds to one command.
_WITH_SRT = f"""
import {{ spawnSync }} from "node:child_process";
import {{ SandboxManager as srt }} from "{_SRT_PACKAGE}";
const filesystem = {{ denyRead: ["~/.ssh"], allowWrite: ["."], denyWrite: [] }};
await srt.initialize({{ network: {{ allowedDomains: [], deniedDomains: [] }}, filesystem }});
async function timed(wrap) {{
  const started = performance.now();
  for (let each = 0; each < {COMMANDS}; each++) {{
    if (spawnSync("/bin/bash", ["-c", await wrap("true")]).status !== 0) throw new Error("The command failed.");
  }}
  return (performance.now() - started) / {COMMANDS};
}}
console.log((await timed((line) => srt.wrapWithSandbox(line))) - (await timed((line) => line)));
await srt.reset();
"""


def _turn(client: Client, thread: str, prompt: str) -> float:
    started = time.perf_counter()
    client.prompt(thread, prompt)
    return since(started)


def through_pi(place: World, prompt: str, count: int) -> dict[str, float]:
    """Time the same turn with and without the flag, from the editor's side, so that the gate's part counts too."""
    times = []
    for flags in (["--sandbox"], []):
        with Client([ACPTREE, "pi", "--no-spare", "--no-checkpoints", *flags], place) as client:
            thread = client.new()
            client.prompt(thread, "one")
            times.append(_turn(client, thread, prompt))
    return {"ms": (times[0] - times[1]) / count}


def _each(command: list[str], place: World) -> float:
    times = []
    for _ in range(COMMANDS):
        started = time.perf_counter()
        subprocess.run(command, env=place.env, cwd=place.project, capture_output=True, check=True)
        times.append(since(started))
    return statistics.mean(times)


def through_codex(place: World) -> dict[str, float]:
    [codex] = CACHE.glob("agents/node_modules/@openai/codex-linux-*/vendor/*/bin/codex")
    plain = ["/bin/bash", "-c", "true"]
    return {"ms": _each([str(codex), "sandbox", "--", *plain], place) - _each(plain, place)}


def through_srt(place: World) -> dict[str, float]:
    tools = (str(CACHE / name / "bin") for name in ("bubblewrap", "socat", "ripgrep"))
    env = {**place.env, "PATH": os.pathsep.join([*tools, place.env["PATH"]])}
    command = ["node", "--input-type=module", "-e", _WITH_SRT]
    return {"ms": float(subprocess.run(command, env=env, cwd=place.project, capture_output=True, check=True).stdout)}


def first_answer(place: World, *flags: str) -> dict[str, float]:
    started = time.perf_counter()
    with Client([ACPTREE, "pi", "--no-spare", *flags], place) as client:
        client.prompt(client.new(), "hello")
        return {"ms": since(started)}


def rows(rounds: int) -> Iterator[Row]:
    with world() as place:
        place.env["ACPTREE_BWRAP"] = str(CACHE / "bubblewrap/bin/bwrap")
        making = f"mkdir many; cd many; seq {FILES} | xargs touch; cd ..; rm -r many"
        for prompt, commands in {"one": ["true"], "many": ["true"] * COMMANDS, "files": [making]}.items():
            place.script[prompt] = [*([Call("bash", {"command": each})] for each in commands), "done"]
        sides = {
            "ours": partial(through_pi, place, "many", COMMANDS),
            CODEX: partial(through_codex, place),
            SRT: partial(through_srt, place),
            "files": partial(through_pi, place, "files", 1),
            "with": partial(first_answer, place, "--sandbox"),
            "without": partial(first_answer, place),
        }
        found = {name: figures["ms"] for name, figures in take_turns(rounds, sides).items()}
    for peer in (CODEX, SRT):
        yield Row("Time added to one command of pi", "ms", found["ours"], peer, found[peer], "2x", 0.5)
    yield Row(f"Time added to making and removing {FILES:,} files", "ms", found["files"])
    yield Row("Launch to the first answer with `--sandbox`", "ms", found["with"], "without", found["without"])
