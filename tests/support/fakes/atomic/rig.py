"""Three stand-ins for Atomic, which the tests cannot install: real pi, a fake of later versions, and recordings."""

import json
import shlex
import sys
from pathlib import Path

from tests.support.lab import PI
from tests.support.rigs import PiRig

HERE = Path(__file__).parent


class AtomicRig(PiRig):
    """Real pi, behind `acptree atomic`."""

    arguments = ("atomic",)
    restarts = True

    def __init__(self, lab):
        super().__init__(lab)
        self.env = {"ATOMIC_ACP_ATOMIC_COMMAND": str(PI)}


def install(folder, script):
    """Write an `atomic` into `folder` that runs one of the scripts here."""
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "atomic"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", "-B", str(HERE / script)])} "$@"\n')
    program.chmod(0o755)
    return program


class Fake:
    """An `atomic` on PATH that keeps a journal of its starts and of what it is sent."""

    def __init__(self, lab, script="fake/main.py"):
        self.lab = lab
        self.folder = lab.folder / "fake"
        self.program = install(lab.folder / "bin", script)

    def editor(self, *arguments, env=None, quirks=(), **options):
        ours = {"PATH": f"{self.program.parent}:/usr/bin:/bin", "FAKE_HOME": str(self.folder)}
        self.folder.mkdir(exist_ok=True)
        env = {**ours, "FAKE_QUIRKS": " ".join(quirks), **(env or {})}
        return self.lab.editor("atomic", *arguments, env=env, **options)

    def journal(self):
        path = self.folder / "journal"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def sent(self, kind):
        return [entry for entry in self.journal() if entry["type"] == kind]

    @property
    def starts(self):
        return [entry["argv"] for entry in self.sent("start")]

    @property
    def prompts(self):
        return [entry["message"] for entry in self.sent("prompt")]

    def open_gate(self, name="gate"):
        (self.lab.project / name).touch()


def cards(updates):
    """The tool calls of workflow runs, each with its content as one `text`."""
    runs = [call for call in updates.tools if call["toolCallId"].startswith("workflow-run-")]
    return [{**run, "text": "\n".join(part["content"]["text"] for part in run.get("content", ()))} for run in runs]


def run_id(card):
    return card["toolCallId"].removeprefix("workflow-run-")[:36]
