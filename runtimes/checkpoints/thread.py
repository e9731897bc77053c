"""One thread's checkpoints as a whole: its store, its recorder, and undoing through a process of its own."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acptree.runtimes.checkpoints import restore
from acptree.runtimes.checkpoints.recorder import Recorder
from acptree.runtimes.checkpoints.store import Change, Store, StoredTurn
from acptree.runtimes.checkpoints.versions import Contents
from acptree.runtimes.discovery.node import Machine, chosen_program
from acptree.runtimes.storage.files import make_private_folder
from acptree.supervision.process.brief import brief

# A turn's engine may go on changing files for this long after its adapter's last sign of life.
AFTERMATH_SECONDS = 6


class ThreadCheckpoints:
    """Opening it finishes whatever a killed adapter left half done. Only the thread's owner may."""

    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        last_alive = folder.stat().st_mtime if folder.exists() else 0
        self._scratch = folder / "git"
        make_private_folder(self._scratch)
        self.store = Store(str(folder / "store.sqlite"))
        self.recorder = Recorder(self.store, chosen_program("git", Machine(env)), env, str(self._scratch))
        restore.carry_out(self.store)
        self.recorder.recover(last_alive + AFTERMATH_SECONDS)

    def close(self) -> None:
        empty = self.store.is_empty()
        self.store.close()
        shutil.rmtree(self._scratch.parent if empty else self._scratch, ignore_errors=True)

    def earlier(self, path: str) -> list[Contents]:
        """What the file was before the turn under way, and before the last one that changed it."""
        olds = [change.before for turn in self.store.turns() for change in turn.changes if change.path == path]
        return list(
            filter(None, (self.recorder.earlier(path), *(old and self.store.contents(old) for old in olds[-1:])))
        )

    def put_back(
        self, steps: list[Change], turns: list[StoredTurn], *, undone: bool, at: float | None, then: dict[str, Any]
    ) -> None:
        """Undo or redo `turns`, which with `at` count as of then. The facts in `then` are stored in the same step.

        Raises OSError, having changed nothing.
        """
        plan = {"steps": steps, "turns": [turn.id for turn in turns], "undone": undone, "at": at, "then": then}
        with self.store.together(durable=True):
            self.store.set(restore.FAILURE, None)
            self.store.set(restore.PLAN, {**plan, "folders": [folder for turn in turns for folder in turn.folders]})
        if steps:
            with brief([sys.executable, "-P", "-m", restore.__name__, self.store.path], os.sep, os.environ) as process:
                process.communicate()
        restore.carry_out(self.store)  # There is something left only if that process failed.
        if failure := self.store.get(restore.FAILURE):
            raise OSError(failure)
