"""What the journal and the editor's files add to a turn."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from acptree.conformance.model import Call
from benchmarks.table import Row, take_turns
from tests.support.projects import GIT_ENV, bash, edit, read, repository
from tests.support.world import ACPTREE, ZED, Client, Json, World, since, world

FILES = 50_000
UNTRACKED = 200_000
CALLS = 30
COMMANDS = 10
SHADOW = "a shadow repository"

# Runs acptree as on a system or a disk that reports no changes.
UNWATCHED = (
    "from acptree.project import tree; tree.WATCHED_FROM_FILES = 1 << 60; from acptree.cli import main; main.main()"
)


class EditorWithFiles(Client):
    capabilities = ZED | {"fs": {"readTextFile": True, "writeTextFile": True}}

    def _see(self, message: Json) -> Json:
        match message:
            case {"method": "fs/read_text_file", "params": {"path": path}}:
                self.send({"jsonrpc": "2.0", "id": message["id"], "result": {"content": Path(path).read_text()}})
            case {"method": "fs/write_text_file", "params": {"path": path, "content": text}}:
                Path(path).write_text(text)
                self.send({"jsonrpc": "2.0", "id": message["id"], "result": {}})
        return super()._see(message)


def timed(place: World, client: Client, thread: str, calls: list[Call]) -> float:
    """The time of a turn that makes these calls one after another, once the work behind the last turn is over."""
    place.script["work"] = [*([call] for call in calls), "done"]
    time.sleep(0.3)
    started = time.perf_counter()
    client.prompt(thread, "work")
    return since(started)


def turns(place: World, client: Client) -> dict[str, float]:
    thread = client.new()
    (place.project / "small.txt").write_text("mark 0\n" + "a short line\n" * 200)
    edits = [edit("small.txt", f"mark {number}\n", f"mark {number + 1}\n") for number in range(CALLS + 1)]
    commands = [bash(f"echo {number} >> part{number}/file{number}.txt") for number in range(COMMANDS)]
    timed(place, client, thread, [])
    figures = {
        "none": timed(place, client, thread, []),
        "first edit": timed(place, client, thread, edits[:1]),
        "first": timed(place, client, thread, commands[:1]),
    }
    time.sleep(1)  # The journal tidies up after a thread's first turn.
    for name, calls in (("command", commands), ("read", [read("small.txt")] * CALLS), ("edit", edits[1:])):
        figures[name] = timed(place, client, thread, calls) / len(calls)
    client.call("session/close", sessionId=thread)
    return figures


def shadow_step(place: World) -> dict[str, float]:
    """What other agents do for each step."""
    env = {**GIT_ENV, "GIT_DIR": str(place.home / "shadow"), "GIT_WORK_TREE": str(place.project)}
    if not (place.home / "shadow").exists():
        subprocess.run(["git", "init", "-q"], env=env, check=True)
    with (place.project / "part0/file0.txt").open("a") as file:
        file.write("more\n")
    started = time.perf_counter()
    for words in (["add", "-A"], ["write-tree"]):
        subprocess.run(["git", *words], cwd=place.project, env=env, check=True, capture_output=True)
    return {"step": since(started)}


def fill(folder: Path, count: int) -> None:
    for part in range(500):
        (folder / f"part{part}").mkdir()
    for number in range(count):
        (folder / f"part{number % 500}/file{number}.txt").write_text(f"text {number}\n")


def first_command(place: World, *flags: str) -> dict[str, float]:
    with Client([ACPTREE, "pi", "--no-spare", *flags], place) as client:
        thread = client.new()
        timed(place, client, thread, [])
        figures = {"ms": timed(place, client, thread, [bash("true")])}
        status = Path(f"/proc/{client.process.pid}/status").read_text()
        return figures | {"MB": int(status.partition("VmHWM:")[2].split()[0]) / 1024}


def untracked_rows() -> Iterator[Row]:
    with world() as place:
        fill(repository(place.project, {}), UNTRACKED)
        on = first_command(place)
        off = first_command(place, "--no-checkpoints")
        shadow = shadow_step(place)
    about = f"among {UNTRACKED:,} untracked files"
    yield Row(f"The first command's wait {about}", "ms", on["ms"] - off["ms"], SHADOW, shadow["step"], "")
    yield Row(
        f"The adapter's peak memory {about}",
        "MB",
        on["MB"],
        "no checkpoints",
        off["MB"],
        "under 100 MB",
        at_most=0,
        plus=100,
    )


def rows(rounds: int) -> Iterator[Row]:
    programs = {
        "on": [ACPTREE, "pi"],
        "unwatched": [sys.executable, "-P", "-c", UNWATCHED, "pi"],
        "disk": [ACPTREE, "pi", "--no-editor-files"],
        "off": [ACPTREE, "pi", "--no-checkpoints", "--no-editor-files"],
    }
    with world() as place, ExitStack() as running:
        repository(place.project, {f"part{n % 500}/file{n}.txt": f"text {n}\n" for n in range(FILES)})
        ever = first_command(place)["ms"] - first_command(place, "--no-checkpoints")["ms"]
        shadow_ever = shadow_step(place)["step"]
        sides = {"shadow": partial(shadow_step, place)}
        for name, words in programs.items():
            client = running.enter_context(EditorWithFiles([*words, "--no-spare"], place))
            sides[name] = partial(turns, place, client)
        on, unwatched, disk, off, shadow = map(take_turns(rounds, sides).get, (*programs, "shadow"))
    step = shadow["step"]
    among = f"among {FILES:,} files"
    yield Row("A turn with no tool call", "ms", on["none"], "no checkpoints", off["none"], "within 1 ms", plus=1)
    yield Row(f"A command's wait {among}", "ms", on["command"] - off["command"], SHADOW, step, "2x", at_most=0.5)
    yield Row("The same with no watcher", "ms", unwatched["command"] - off["command"], SHADOW, step, "2x", at_most=0.5)
    yield Row("The same for a project's first command ever", "ms", ever, SHADOW, shadow_ever, "2x", at_most=0.5)
    yield Row(
        "The same for the first since it was last open",
        "ms",
        on["first"] - off["first"],
        SHADOW,
        step,
        "2x",
        at_most=0.5,
    )
    yield Row(f"A turn with a thread's first edit {among}", "ms", on["first edit"], SHADOW, step, "no scan")
    for key, what in (("read", "A read"), ("edit", "An edit")):
        yield Row(f"{what} through the editor", "ms", on[key], "the disk", disk[key], "under 5 ms more", plus=5)
    yield from untracked_rows()
