"""Removing one of our worktrees when its last thread closes, if nothing in it is new."""

import os

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.thread import Thread
from acptree.project.worktrees import Worktree
from acptree.state.worktrees import worktrees_folder
from acptree.supervision.blocking import off_loop, tidy_up


class InWorktree(Feature):
    def __init__(self, thread: Thread) -> None:
        super().__init__(thread)
        self._worktree: Worktree | None = None

    async def before_start(self) -> None:
        cwd = self.thread.engine.workspace.cwd
        may_be_one = worktrees_folder().name in cwd.split(os.sep) and not self.thread.config.delegated
        if may_be_one and self._worktree is None:
            self._worktree = await off_loop(Worktree.holding, cwd)
            if self._worktree:
                await off_loop(self._worktree.hold)

    async def close(self) -> None:
        if self._worktree:
            await tidy_up(self._worktree.remove_if_untouched)
