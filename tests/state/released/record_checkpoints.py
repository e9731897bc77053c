"""Has version 0.2.0 write checkpoints: `python -m tests.state.released.record_checkpoints ACPTREE OUT.json`."""

import base64
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from acptree.conformance.model import ScriptedModel
from tests.state.released.record import in_general, placeholders
from tests.support import lab as labs
from tests.support.projects import bash, begin_work, command, edit, repository, start, texts, work

FILES = {"a.txt": "one\r\ntwo\r\n", "gone.txt": "gone\n", "run.sh": "true\n", "killed.txt": "old\n"}
KEPT = ("state/pi/**/*.json", "home/.pi/agent/sessions/**/*.jsonl")


def use(lab):
    """One thread has two turns and an undone one. The other was killed in its turn."""
    repository(lab.project, FILES)
    thread = start(lab)
    work(lab, thread, edit("a.txt", "one", "1"))
    work(lab, thread, bash("rm gone.txt; mkdir -p new/folder; echo new > new/folder/file; chmod +x run.sh"))
    work(lab, thread, edit("a.txt", "two", "2"))
    command(thread, "/undo")
    thread.editor.close()
    killed = start(lab)
    begin_work(lab, killed, bash("echo new > killed.txt; echo $$ > pid; sleep 60"))
    job = lab.process_in("pid")
    killed.editor.adapter.kill()
    labs.assert_gone([job])
    return {"thread": thread.id, "killed": killed.id}


def dump(store):
    with closing(sqlite3.connect(store / "store.sqlite")) as database:
        indexes = [base64.b64encode(index.read_bytes()).decode() for index in store.glob("git/*/index")]
        return {"sql": list(database.iterdump()), "indexes": indexes}


def record(acptree):
    labs.ACPTREE = acptree
    with tempfile.TemporaryDirectory(prefix="released") as scratch, ScriptedModel() as model:
        folder = Path(scratch).resolve()
        lab = labs.Lab(folder, model)
        lab.env["ACPTREE_STATE_DIR"] = str(folder / "state")
        try:
            facts = use(lab)
        finally:
            lab.finish()
        found = sorted(path for pattern in KEPT for path in folder.glob(pattern))
        recorded = {
            "facts": facts,
            "files": {str(path.relative_to(folder)): path.read_text() for path in found},
            "stores": {store.name: dump(store) for store in (folder / "state/checkpoints").iterdir()},
            "project": texts(lab.project),
        }
    return in_general(json.dumps(recorded, indent=1, ensure_ascii=False), placeholders(folder))


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(record(Path(sys.argv[1])))
