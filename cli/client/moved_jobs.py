"""Finding a job again after the checkout from which it was made has been moved or removed."""

from collections.abc import Callable

from acptree.project.moved_worktrees import follow_move, take_over
from acptree.state.worktrees import Record
from acptree.supervision.paths import is_within


def follow(folder: str, name: str | None, prefix: str | None, say: Callable[[str], None]) -> None:
    """Tie the job with this name, or whose thread's id begins so, to the checkout of `folder` if it needs one."""

    def is_meant(record: Record) -> bool:
        from acptree.state.summaries import summaries  # A run's start seldom has to wait for it.

        folders = (summary.cwd for _, summary in summaries(prefix)) if prefix else ()
        return record.branch == f"acptree/{name}" or any(is_within(each, record.path) for each in folders)

    follow_move(folder)
    take_over(folder, is_meant, say)
