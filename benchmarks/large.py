"""Set-ups as people have them, at a usual size and at ten times that: long threads, extensions, a big repository."""

import json
import subprocess
import time
from collections.abc import Iterator
from functools import partial

import psutil

from benchmarks.peers import OURS, PEERS, PI_ACP, launch
from benchmarks.pi import READING_SECONDS, bare_pi, load
from benchmarks.table import Row, take_turns
from tests.support.histories import write_working_thread
from tests.support.projects import bash, repository
from tests.support.world import ACPTREE, CACHE, Client, Json, World, pss_mb, since, world

POPULAR = ("pi-subagents", "pi-mcp-adapter", "pi-web-access", "@aliou/pi-processes", "@juicesharp/rpiv-todo")
TURNS = (100, 1_000)
FILES = (5_000, 50_000)
THREADS = (3, 30)
GROWTH = 1.2  # the most by which ten times the size may cost more than ten times as much


class Agreeable(Client):
    def _see(self, message: Json) -> Json:
        if message.get("method") == "session/request_permission":
            outcome = {"outcome": "selected", "optionId": message["params"]["options"][0]["optionId"]}
            self.send({"jsonrpc": "2.0", "id": message["id"], "result": {"outcome": outcome}})
        return super()._see(message)


def timed(client: Client, thread: str, prompt: str, expected: str) -> float:
    started = time.perf_counter()
    answer = client.answer(thread, prompt)
    assert expected in answer, answer
    return since(started)


def growth(what: str, unit: str, sizes: tuple[int, int], found: list[dict[str, float]]) -> Iterator[Row]:
    small, large = found
    for key in small:
        measure = f"{key}, {what.format(f'{sizes[1]:,}')}"
        beside = what.format(f"{sizes[0]:,}")
        yield Row(measure, unit, large[key], beside, small[key], "at most linear", 10 * GROWTH)


def with_extensions(name: str, place: World) -> dict[str, float]:
    with launch(name, place) as client:
        assert client.answer(client.new(), "hello").endswith("ok")
        figures = {"first": since(client.launched)}
        time.sleep(READING_SECONDS)
        started = time.perf_counter()
        assert client.answer(client.new(), "hello").endswith("ok")
        return figures | {"next": since(started)}


def with_popular_extensions(place: World) -> None:
    settings = place.home / ".pi/agent/settings.json"
    packages = [str(CACHE / "popular/node_modules" / name) for name in POPULAR]
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"packages": packages}))


def extensions(rounds: int) -> Iterator[Row]:
    with world() as place:
        with_popular_extensions(place)
        sides = {name: partial(with_extensions, name, place) for name in (OURS, PI_ACP)}
        found = take_turns(rounds, sides | {"bare pi": partial(bare_pi, place)})
        assert "subagent" in place.model.requests[-1].tools
    for name in ("bare pi", PI_ACP):
        yield Row("Launch to the first answer, five extensions", "ms", found[OURS]["first"], name, found[name]["first"])
    yield Row("Next thread to its answer, five extensions", "ms", found[OURS]["next"], PI_ACP, found[PI_ACP]["next"])


def loading(name: str, place: World, turns: int) -> dict[str, float]:
    thread = write_working_thread(place, turns)
    with launch(name, place) as client:
        client.prompt(client.new(), "hello")
        time.sleep(READING_SECONDS)
        started = time.perf_counter()
        load(client, thread)
        return {"load": since(started), "memory": pss_mb(client.own())}


def in_a_long_thread(place: World, turns: int) -> dict[str, float]:
    thread = write_working_thread(place, turns)
    with Agreeable([ACPTREE, "pi", "--no-spare"], place) as client:
        load(client, thread)
        timed(client, thread, "/compact", "Compacted")  # The scripted model is not sent all of it with each prompt.
        commands = {"A turn": ("hello", "ok"), "`/diff`": ("/diff", "last turn"), "`/undo`": ("/undo", "Undid")}
        commands |= {"`/redo`": ("/redo", "Took"), "`/fork`": ("/fork", "now also")}
        return {name: timed(client, thread, *command) for name, command in commands.items()}


def long_threads(rounds: int) -> Iterator[Row]:
    commands = []
    for turns in TURNS:
        with world() as place:
            found = take_turns(rounds, {name: partial(loading, name, place, turns) for name in (OURS, *PEERS)})
            commands.append(take_turns(rounds, {OURS: partial(in_a_long_thread, place, turns)})[OURS])
        what = f"a working thread of {turns:,} turns"
        for name in PEERS:
            yield Row(f"Load {what}", "ms", found[OURS]["load"], name, found[name]["load"])
        yield Row(f"Adapter memory after loading {what}", "MB", found[OURS]["memory"], PI_ACP, found[PI_ACP]["memory"])
    yield from growth("{} turns", "ms", TURNS, commands)


def in_a_repository(place: World, files: int) -> dict[str, float]:
    place.script["change"] = [[bash(f"for n in $(seq {files // 100}); do date +%N >> part0/new$n.txt; done")], "done"]
    with Agreeable([ACPTREE, "pi", "--no-spare"], place) as client:
        thread = client.new()
        figures = {"A turn that changes 1% of the files": timed(client, thread, "change", "done")}
        figures["`/diff`"] = timed(client, thread, "/diff", "last turn")
        figures["`/undo`"] = timed(client, thread, "/undo", "Undid")
        figures["`/redo`"] = timed(client, thread, "/redo", "Took")
        timed(client, thread, "/undo", "Undid")
        return figures


def repositories(rounds: int) -> Iterator[Row]:
    found = []
    for files in FILES:
        with world() as place:
            repository(place.project, {f"part{n % 500}/file{n}.txt": f"text {n}\n" for n in range(files)})
            found.append(take_turns(rounds, {OURS: partial(in_a_repository, place, files)})[OURS])
    yield from growth("{} files", "ms", FILES, found)


def from_a_terminal(place: World, thread: str) -> dict[str, float]:
    figures = {}
    for words in ("threads", "threads --all", "threads send ID hello", "ps"):
        started = time.perf_counter()
        command = [ACPTREE, *words.replace("ID", thread).split()]
        subprocess.run(command, env=place.env, cwd=place.project, input=b"", capture_output=True, check=True)
        figures[f"`acptree {words}`"] = since(started)
    return figures


def many_threads(rounds: int) -> Iterator[Row]:
    found = []
    for count in THREADS:
        with world() as place, launch(OURS, place) as client:
            place.script["job"] = [[bash("nohup sleep 600 >/dev/null 2>&1 &")], "started"]
            threads = [client.new() for _ in range(count)]
            for thread in threads:
                timed(client, thread, "job", "started")
            time.sleep(READING_SECONDS)
            assert len(psutil.Process(client.process.pid).children()) >= count

            def measure(place: World = place, client: Client = client, thread: str = threads[0]) -> dict[str, float]:
                return from_a_terminal(place, thread) | {"`/jobs`": timed(client, thread, "/jobs", "sleep")}

            found.append(take_turns(rounds, {OURS: measure})[OURS])
    yield from growth("{} threads", "ms", THREADS, found)


def rows(rounds: int) -> Iterator[Row]:
    for part in (extensions, long_threads, repositories, many_threads):
        yield from part(max(1, rounds // 2))
