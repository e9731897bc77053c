"""The checkpoints that version 0.2.0 stored can be undone and redone. `record_checkpoints.py` had it write these."""

import base64
import hashlib
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.state.released.record import placeholders
from tests.state.released.record_checkpoints import FILES
from tests.support.projects import command, repository, texts

RECORDED = Path(__file__).with_name("0.2.0-checkpoints.json")


@pytest.fixture
def facts(lab):
    """Puts the stores and the project as that version left them."""
    text = RECORDED.read_text(encoding="utf-8")
    for placeholder, path in placeholders(lab.folder).items():
        text = text.replace(placeholder, path)
    recorded = json.loads(text)
    repository(lab.project, FILES)
    (lab.project / "gone.txt").unlink()
    for name, content in recorded["project"].items():
        lab.write(lab.project / name, content)
    (lab.project / "run.sh").chmod(0o755)
    for name, content in recorded["files"].items():
        lab.write(lab.folder / name, content)
    for name, store in recorded["stores"].items():
        folder = lab.folder / "state/checkpoints" / name
        scratch = folder / "git" / hashlib.sha256(os.fsencode(lab.project)).hexdigest()[:16]
        scratch.mkdir(parents=True)
        for index in store["indexes"]:
            (scratch / "index").write_bytes(base64.b64decode(index))
        with closing(sqlite3.connect(folder / "store.sqlite")) as database:
            database.executescript("\n".join([*store["sql"], "PRAGMA user_version = 1;"]))
    lab.env["ACPTREE_STATE_DIR"] = str(lab.folder / "state")
    return recorded["facts"]


def load(lab, thread_id):
    return lab.editor("pi", "--no-spare").load(thread_id)


def test_its_undo_is_redone_with_the_conversation(lab, facts):
    thread = load(lab, facts["thread"])
    command(thread, "/redo")
    assert texts(lab.project)["a.txt"] == "1\r\n2\r\n"
    thread.close()
    assert len(load(lab, thread.id).history.said("user_message")) == 3


def test_its_turns_are_undone_and_redone(lab, facts):
    before = texts(lab.project)
    thread = load(lab, facts["thread"])
    command(thread, "/undo 2")
    assert texts(lab.project) == FILES | {name: before[name] for name in ("killed.txt", "pid")}
    assert not (lab.project / "new").exists()
    assert not os.access(lab.project / "run.sh", os.X_OK)
    command(thread, "/redo")
    assert texts(lab.project) == before
    assert not (lab.folder / f"state/checkpoints/pi-{thread.id}").exists()


def test_a_turn_in_which_it_was_killed_is_undone(lab, facts):
    before = texts(lab.project)
    command(load(lab, facts["killed"]), "/undo")
    del before["pid"]
    assert texts(lab.project) == before | {"killed.txt": "old\n"}


def test_an_undo_in_which_it_was_killed_is_finished(lab, facts):
    with (
        closing(sqlite3.connect(lab.folder / f"state/checkpoints/pi-{facts['thread']}/store.sqlite")) as database,
        database,
    ):
        [(number, files)] = database.execute("SELECT id, files FROM turns ORDER BY id LIMIT 1 OFFSET 1")
        changes, _, folders = json.loads(files)
        steps = [[path, after, before] for path, before, after in changes]
        plan = {"steps": steps, "turns": [number], "undone": True, "at": None, "then": {}, "folders": folders}
        database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", ('"plan"', json.dumps(plan)))
    load(lab, facts["thread"]).say("hello")
    assert texts(lab.project)["gone.txt"] == "gone\n"
    assert not (lab.project / "new").exists()
