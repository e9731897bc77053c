"""Each limit refuses by name under a cap on memory and CPU time, past which the system ends the adapter."""

import gc
import json
import resource
import sys
import uuid
import weakref
from pathlib import Path

import psutil
import pytest
import trio

from acptree.runtimes.pi import session_files
from acptree.runtimes.zcode import store as zcode_store
from tests.actors.delegation.test_toolbox import McpClient
from tests.simulation import samples
from tests.simulation.stage import faults_of
from tests.stress import growth

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")


def capped(editor, *, seconds=1, megabytes=50):
    """Allow the adapter this much more than it has used so far."""
    adapter = psutil.Process(editor.adapter.pid)
    cpu = int(sum(adapter.cpu_times()[:2])) + 1 + seconds
    memory = adapter.memory_info().data + (megabytes << 20)
    resource.prlimit(adapter.pid, resource.RLIMIT_CPU, (cpu, cpu))
    resource.prlimit(adapter.pid, resource.RLIMIT_DATA, (memory, memory))
    return editor


@pytest.fixture
def editor(lab):
    return lab.editor(*growth.FAKE)


def test_a_message_is_refused_at_64_mib_before_it_has_ended(editor):
    thread = editor.new()
    stdin = capped(editor, seconds=2, megabytes=100).adapter.stdin
    call = editor.expect("session/prompt")
    stdin.write(b'{"jsonrpc":"2.0","id":%d,"method":"session/prompt","params":"' % call.id)
    for sent in range(300):
        stdin.write(b"x" * (1 << 20))
        assert sent != 65 or "64 MiB" in call.refusal().message
    editor.write(b'"}')
    assert thread.say("1 0").text == "word "


@pytest.mark.parametrize("opening", [b"[", b'{"a":'])
def test_nesting_is_refused_at_200(editor, opening):
    thread = editor.new()
    capped(editor).write(opening * 2_000_000)
    assert thread.say("1 0").text == "word "
    assert ["limit of 200" in each["error"]["message"] for each in editor.messages if "error" in each] == [True]


def test_waiting_prompts_are_refused_at_100(editor):
    thread = capped(editor, seconds=2).new()
    thread.start("1 600")
    thread.wait(lambda updates: updates.text)
    calls = editor.in_one_write(lambda: [thread.start("1 0").call for _ in range(1000)])
    assert all("100 prompts" in call.refusal().message for call in calls[:99:-1])
    assert not any(call.answered for call in calls[:100])
    assert editor.new().say("1 0").text == "word "
    thread.editor.adapter.kill()  # This engine would not notice the end of its input.


@pytest.mark.full
def test_simulated_threads_are_refused_at_256():
    async def scene(stage, editor):
        opening = [editor.request("session/new", None, cwd=str(stage.folder)) for _ in range(256)]
        assert "256 threads" in (await editor.open())["error"]["message"]
        await trio.sleep(5)
        await editor.call("session/close", opening[0].response["result"]["sessionId"])
        await editor.works((await editor.open())["result"]["sessionId"])

    assert faults_of(scene, 0) == []


@pytest.mark.full
def test_open_threads_are_refused_at_256(editor):
    adapter = psutil.Process(editor.adapter.pid)
    before = adapter.memory_info().rss
    # The system's cap also counts the room that is reserved, and never used, for the stacks of Trio's 40 workers.
    stacks = 40 * max(resource.getrlimit(resource.RLIMIT_STACK)[0] >> 20, 2)
    capped(editor, seconds=8, megabytes=80 + stacks)
    threads = [call.result() for _ in range(16) for call in [editor.open("session/new") for _ in range(16)]]
    assert "256 threads" in editor.open("session/new").refusal().message
    assert adapter.memory_info().rss - before < 80 << 20
    editor.request("session/close", sessionId=threads[0]["sessionId"]).result()
    assert editor.new().say("1 0").text == "word "


def test_delegation_is_refused_at_3(lab):
    client = capped(McpClient(lab, {"ACPTREE_DEPTH": "3"}))
    assert "limited to 3 levels" in client.failure()
    assert psutil.Process(client.adapter.pid).children() == []


@pytest.mark.parametrize(
    ("seed", "reader"), [(0, (session_files, "sessions_in")), (2, (zcode_store, "_read"))], ids=["pi", "zcode"]
)
def test_paging_through_stored_threads_looks_at_each_once(monkeypatch, seed, reader):
    looks = []
    original = getattr(*reader)
    monkeypatch.setattr(*reader, lambda *arguments: looks.append(None) or original(*arguments))

    def store(folder, name):
        header = samples.stored_entries(name, str(folder))[0]
        saved = {"version": 1, "id": name, "cwd": str(folder), "ready": True}
        for path, content in [
            (Path(folder, f".pi/agent/sessions/project/1_{name}.jsonl"), header),
            (Path(folder, ".zcode-bridge/native-acp", name, "binding.json"), saved),
        ]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(content))

    async def scene(stage, editor):
        names = [f"bb-native-{uuid.uuid4()}" for _ in range(120)]
        listed = []
        page = {"nextCursor": None}
        for name in names:
            store(stage.folder, name)
        while "nextCursor" in page:
            page = (await editor.call("session/list", cursor=page["nextCursor"]))["result"]
            listed += [row["sessionId"] for row in page["sessions"]]
        assert sorted(listed) == sorted(names)

    assert faults_of(scene, seed) == []
    assert len(looks) == (120 if seed else 1)


def test_a_closed_thread_is_let_go_at_once():
    async def scene(stage, editor):
        thread = (await editor.open())["result"]["sessionId"]
        session = weakref.ref(stage.sessions.find(thread))
        await editor.call("session/close", thread)
        stage.processes.clear()
        gc.collect()
        assert session() is None

    assert faults_of(scene, 0) == []


@pytest.mark.parametrize(
    ("turns", "threads"), [(200, 20), pytest.param(2_000, 500, marks=[pytest.mark.full, pytest.mark.timeout(300)])]
)
def test_a_long_day_leaves_memory_descriptors_and_tasks_flat(turns, threads):
    early, late, opening, last = (held for _, held in growth.long_day(turns, threads, parts=2))
    for kind in ("descriptors", "tasks", "children"):
        assert early[kind] == late[kind] == opening[kind] == last[kind]
    # What stays is ids: of an open thread's messages and calls, and of each closed thread.
    assert late["objects"] - early["objects"] < 3 * turns / 2 + 100
    assert last["objects"] - opening["objects"] < 3 * threads / 2 + 50
    assert last["files"] - opening["files"] == 2 * threads / 2  # the note that finds a thread again, and its summary
    assert last["MB"] - early["MB"] < 3
