"""What checkpoints and the editor's files add to a turn."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from acptree.conformance.model import Call
from benchmarks.table import Row, take_turns
from tests.support.projects import GIT_ENV, bash, edit, read, repository
from tests.support.world import ACPTREE, ZED, Client, Json, World, since, world

FILES, CALLS = 50_000, 30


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
    timed(place, client, thread, [])
    figures = {
        "none": timed(place, client, thread, []),
        "first": timed(place, client, thread, [bash("true")]),
        "later": timed(place, client, thread, [bash("true")]),
    }
    edits = [edit("small.txt", f"mark {number}\n", f"mark {number + 1}\n") for number in range(CALLS)]
    for name, calls in (("read", [read("small.txt")] * CALLS), ("edit", edits)):
        figures[name] = timed(place, client, thread, calls) / CALLS
    client.call("session/close", sessionId=thread)
    return figures


def status(place: World) -> dict[str, float]:
    started = time.perf_counter()
    subprocess.run(["git", "status"], cwd=place.project, env=GIT_ENV, check=True, capture_output=True)
    return {"status": since(started)}


def rows(rounds: int) -> Iterator[Row]:
    flags = {"on": (), "disk": ("--no-editor-files",), "off": ("--no-checkpoints", "--no-editor-files")}
    with world() as place, ExitStack() as running:
        repository(place.project, {f"part{n % 500}/file{n}.txt": f"text {n}\n" for n in range(FILES)})
        sides = {"git": partial(status, place)}
        for name, words in flags.items():
            client = running.enter_context(EditorWithFiles([ACPTREE, "pi", "--no-spare", *words], place))
            sides[name] = partial(turns, place, client)
        on, disk, off, git = map(take_turns(rounds, sides).get, (*flags, "git"))
    yield Row("A turn with no tool call", "ms", on["none"], "no checkpoints", off["none"], "within 1 ms", plus=1)
    for key, which in (("first", "a thread's first turn"), ("later", "a later turn")):
        measure = f"Wait for the checkpoint of {FILES:,} files in {which}"
        yield Row(measure, "ms", on[key] - off[key], "`git status`", git["status"], "no longer")
    for key, what in (("read", "A read"), ("edit", "An edit")):
        yield Row(f"{what} through the editor", "ms", on[key], "the disk", disk[key], "under 5 ms more", plus=5)
