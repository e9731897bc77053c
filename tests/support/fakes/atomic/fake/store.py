"""The fake's sessions. Like Atomic, it saves one at every start."""

import json
import os
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

HOME = Path(os.environ["FAKE_HOME"])


def append(path, record):
    with open(path, "a") as file:
        file.write(json.dumps(record) + "\n")


def journal(record):
    append(HOME / "journal", record)


class Session:
    def __init__(self, session_id):
        self.id = session_id
        self.path = HOME / f"{session_id}.session"
        self.clock = 0
        lines = self.path.read_text().splitlines() if self.path.exists() else ["{}"]
        self.header, *self.entries = map(json.loads, lines)

    @staticmethod
    def create(cwd):
        session_id = str(uuid.uuid4())
        append(HOME / f"{session_id}.session", {"cwd": cwd})
        return Session(session_id)

    def tick(self):
        self.clock = max(self.clock + 1, int(time.time() * 1000))
        return self.clock

    def add(self, entry):
        entry = {"id": f"e{len(self.entries)}", "parentId": self.entries[-1]["id"] if self.entries else None, **entry}
        self.entries.append(entry)
        append(self.path, entry)
        return entry

    @property
    def name(self):
        return next((entry["name"] for entry in reversed(self.entries) if entry["type"] == "session_info"), None)

    def row(self):
        messages = [entry["message"] for entry in self.entries if entry["type"] == "message"]
        return {
            "id": self.id,
            "cwd": self.header["cwd"],
            "name": self.name,
            "firstMessage": next((each["content"] for each in messages if each["role"] == "user"), "(no messages)"),
            "messageCount": len(messages),
            "modified": datetime.fromtimestamp(self.path.stat().st_mtime, UTC).isoformat().replace("+00:00", "Z"),
        }


def sessions_of(cwd):
    return [session for path in HOME.glob("*.session") if (session := Session(path.stem)).header["cwd"] == cwd]
