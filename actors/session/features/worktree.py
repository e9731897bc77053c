"""Holding one of our worktrees for a thread, and removing it when its last thread closes, if nothing in it is new."""

import os

from acptree.actors.session.features.feature import Feature
from acptree.actors.session.thread import Thread
from acptree.project.user_git import GitFailed
from acptree.project.worktrees import Worktree
from acptree.protocol import events as ev
from acptree.protocol.jsonrpc.errors import Failure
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
        if self._worktree and self._worktree.record.work_before is not None:
            for text in await off_loop(_recover, self._worktree, abandon=True):
                self.thread.subscribers.emit(ev.warning(text))

    async def close(self) -> None:
        if self._worktree:
            await tidy_up(self._worktree.remove_if_untouched)


def _recover(worktree: Worktree) -> list[str]:
    """Clear up after a setup or a check before the agent's work is mixed with it. Return what the user is to hear."""
    said: list[str] = []
    try:
        with worktree.locked():
            worktree.reread()
            if worktree.exists:
                worktree.recover(said.append)
    except GitFailed as error:
        raise Failure("checkpoint", f"What a setup or a check has left could not be taken back: {error}") from None
    return [text[0].upper() + text[1:] for text in said]
