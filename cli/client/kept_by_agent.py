"""What an agent keeps of a thread that acptree has deleted, in words for the user."""

from acptree.runtimes.acp.habits import Habits
from acptree.runtimes.registry import spec_of


def _habits(engine: str) -> Habits:
    known = spec_of(engine).known_as
    return known.levers() if known else Habits()


def still_kept(engine: str, thread_id: str, why: str) -> str:
    command = _habits(engine).delete_command
    advice = f" `{command} {thread_id}` removes it." if command else ""
    return f"{engine} still has the conversation in its own history, since {why}.{advice}"


def kept_after_delete(engine: str, thread_id: str) -> str | None:
    """Return what stays although the agent has agreed to `session/delete`, if anything does."""
    return still_kept(engine, thread_id, "it only archives one") if _habits(engine).only_archives else None
