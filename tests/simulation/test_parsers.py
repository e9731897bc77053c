"""Generated input for each parser: never a crash or a hang, and never a message that breaks the schema."""

import json
import random
import re

import pytest
import trio

from acptree.runtimes.pi import session_files as pi_files
from acptree.runtimes.zcode.install.asar import packed_version
from acptree.runtimes.zcode.install.json_files import BadFile
from tests.simulation import samples
from tests.simulation.mutation import damaged, line, mutated
from tests.simulation.stage import faults_of
from tests.support.fakes.zcode.desktop import app_archive, asar


async def new_thread(editor):
    return (await editor.open())["result"]["sessionId"]


async def requests(stage, editor):
    """Whatever an editor sends, each request is answered once, and another thread goes on."""
    dice = stage.dice
    calm = await new_thread(editor)
    thread = await new_thread(editor)
    for _ in range(20):
        method, params = dice.choice(samples.requests(thread, str(stage.folder)))
        if dice.random() < 0.7:
            await editor.call(method, **mutated(dice, params))
        else:
            raw = line(dice, {"jsonrpc": "2.0", "id": "raw", "method": method, "params": params})
            editor.write(re.sub(rb'"id":(?=\d)', b'"id":-9', raw))  # not the id of a request that is waited for
    await editor.works(calm)


async def recovers(editor, thread):
    await editor.call("session/close", thread)
    if "historyMissing" not in str(await editor.open(thread)):
        await editor.works(thread)


async def records(stage, editor):
    """Damaged records among good ones, in a turn. A cancel then ends it, and the thread is whole."""
    dice = stage.dice
    thread = await new_thread(editor)
    turn = editor.request("session/prompt", thread, "p:stall")
    await trio.sleep(5)
    good = dice.choice([dice.choice(samples.recorded())[:40], samples.PI_RECORDS])
    for record in samples.zcode_records(thread) if stage.engine == "zcode" else good:
        inner = record.get("statusText")
        if isinstance(inner, dict):
            record = record | {"statusText": line(dice, inner).decode(errors="replace")}
        stage.processes[0].write(line(dice, record) if dice.random() < 0.5 else json.dumps(record).encode())
        await trio.sleep(dice.choice([0, 0.01]))
        editor.answer_questions()
    await editor.call("session/cancel", thread)
    await trio.sleep(60)
    assert turn.response, "the turn never ended"
    await recovers(editor, thread)


async def responses(stage, editor):
    """An engine whose answers have the wrong shape fails with a reason, or carries on."""
    dice = stage.dice
    thread = await new_thread(editor)
    await editor.works(thread)
    await editor.call("session/close", thread)

    def started(process):
        def say(**message):
            for key in ("data", "result"):
                if key in message and dice.random() < 0.3:
                    message |= mutated(dice, {key: samples.fuller(message[key])})
            process.write(json.dumps(message).encode())

        process.say = say

    stage.started = started
    await editor.open(thread)
    await editor.call("session/set_config_option", thread, configId="model", value="sim/b")
    await editor.call("session/prompt", thread, "p:answer")
    await editor.call("session/list", cwd=str(stage.folder))
    del stage.started
    await recovers(editor, thread)


async def stored_files(stage, editor):
    """A damaged session file, note or binding costs only its own thread, and is not made worse."""
    dice = stage.dice
    calm = await new_thread(editor)
    thread = await new_thread(editor)
    await editor.works(thread)
    await editor.call("session/close", thread)
    files = {path: [json.loads(path.read_bytes())] for path in stage.folder.rglob("*.json") if thread in str(path)}
    if stage.engine == "pi":
        session = stage.folder / f".pi/agent/sessions/--project--/1_{thread}.jsonl"
        session.parent.mkdir(parents=True)
        for each in (session, stage.folder / f"session_{thread}.jsonl"):
            files[each] = samples.stored_entries(thread, str(stage.folder))
    assert files
    for _ in range(6):
        path = dice.choice(sorted(files))
        rows = [
            line(dice, row) if dice.random() < 2 / len(files[path]) else json.dumps(row).encode() for row in files[path]
        ]
        content = b"\n".join(rows)
        path.write_bytes(content)
        for place in ({}, {"cwd": str(stage.folder)}):
            assert "result" in await editor.call("session/list", **place)
        refused = "error" in await editor.open(thread)
        await editor.call("session/close", thread)
        is_kept = content in path.read_bytes()  # A repair may add to it.
        assert is_kept or (path.suffix == ".json" and not refused), f"{path.name} was changed"
        await editor.call("session/prompt", "unopened", "p:answer")
        await editor.call("session/set_title", thread, title="Another")
        await editor.call("session/close", thread)
    await editor.works(calm)


def test_a_title_is_found_without_reading_a_line_twice(tmp_path, monkeypatch):
    crowded = {"details": ["user", "session_info"] * 100}
    named = samples.stored_entries("a", "/")[1]
    path = tmp_path / "session.jsonl"
    path.write_text(f"{json.dumps(crowded)}\n{json.dumps(named)}")
    parsed = []
    monkeypatch.setattr(pi_files, "decode", lambda line, errors: parsed.append(line) or json.loads(line))
    assert pi_files.title(str(path)) == "First"
    assert len(parsed) == 3


SCENES = [requests, records, responses, stored_files]


@pytest.mark.parametrize("count", [24, pytest.param(360, marks=[pytest.mark.full, pytest.mark.timeout(900)])])
@pytest.mark.parametrize("scene", SCENES)
def test_damaged_input_costs_only_itself(scene, count):
    assert [fault for seed in range(count) for fault in faults_of(scene, seed)][:3] == []


def test_any_archive_gives_a_version_or_is_named(tmp_path):
    dice = random.Random(0)
    path = tmp_path / "app.asar"
    manifest = b'{"version":"1.2.3"}'
    index = {"lib": {"files": {"package.json": {}}}, "package.json": {"size": len(manifest), "offset": "0"}}
    outcomes = set()
    for _ in range(1000):
        whole = app_archive("1.2.3")
        header = damaged(dice, whole[:16]) + whole[16:]
        path.write_bytes(dice.choice([header, damaged(dice, whole), asar(mutated(dice, index), manifest)]))
        try:
            outcomes.add(type(packed_version(str(path))))
        except BadFile as error:
            assert str(path) in error.message
            outcomes.add(BadFile)
    assert outcomes == {str, BadFile}
