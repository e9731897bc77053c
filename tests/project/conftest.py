import subprocess
import time

import pytest

from acptree.project import budget, tree
from acptree.project.git import Git
from acptree.project.journal import Call, Journal
from acptree.project.named_files import named_files
from acptree.project.places import Places
from acptree.project.records import Cause, Span, Turn, Undo, new_id
from acptree.project.scope import Scope
from acptree.project.undo import Undoer
from tests.support.projects import GIT_ENV, repository

FILES = {"a": "a\n", "crlf": "a\r\nb\r\n", "sub dir/b": "b\n", ".gitignore": "*.log\nbuild/\n"}


class Thread:
    """A thread whose turns are shell commands."""

    def __init__(self, places, folder, name, git):
        self.folder = folder
        self.env = {**GIT_ENV, "HOME": str(places.state.with_name("home"))}
        self.env.pop("GIT_CONFIG_GLOBAL")
        scope = Scope.of([str(folder)], self.env["HOME"], [str(places.state)])
        self.journal = Journal(places, name, scope, Git(git, self.env, places.journal))
        self.undoer = Undoer(self.journal, apart=False)

    def begin(self, script=""):
        turn = Turn(new_id(), "a prompt", time.time())
        named = named_files(script, str(self.folder), self.env)
        span = Span(new_id(), self.journal.thread, Cause.COMMAND, turn, "it ran", paths=named.files)
        call = Call(span, whole_tree=True, further=named.further)
        self.journal.begin(call)
        return call

    def turn(self, script):
        call = self.begin(script)
        subprocess.run(["sh", "-ec", script], cwd=self.folder, env=self.env, check=True)
        self.journal.end(call)

    def work(self, turns=1):
        return self.undoer.work_of(self.undoer.turns()[-turns:])

    def plan(self, turns=1):
        return self.undoer.plan_undo(self.work(turns), {})

    def undo(self, turns=1):
        plan = self.plan(turns)
        self.undoer.undo(plan, Undo([self.undoer.turns()[-1].id], [each.id for each in plan.settled]), {})
        return plan


@pytest.fixture
def places(tmp_path):
    return Places(tmp_path / "state")


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "pröject", FILES)


@pytest.fixture
def open_thread(places, project):
    opened = []

    def open_thread(folder=project, name=None, git="/usr/bin/git"):
        opened.append(Thread(places, folder, name or new_id(), git))
        return opened[-1]

    def close(thread):
        opened.remove(thread)
        thread.journal.close()

    open_thread.close = close
    yield open_thread
    for thread in opened:
        thread.journal.close()


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """A large tree is watched, and has its committed files borrowed from git."""
    if request.param == "large":
        monkeypatch.setattr(tree, "WATCHED_FROM_FILES", 0)
        monkeypatch.setattr(budget, "ALWAYS_COPIED_FILES", 0)
