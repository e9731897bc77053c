"""Where a thread's records of files are in the state folder."""

import shutil
from contextlib import suppress
from pathlib import Path

from acptree.project.places import Places
from acptree.protocol.jsonrpc.errors import Failure
from acptree.state.files import file_name, state_folder


def places() -> Places:
    return Places(state_folder())


def journal_name(engine: str, thread_id: str) -> str:
    """The name under which the journal knows a thread."""
    return file_name(f"{engine}-{thread_id}", "")


def seen_file(engine: str, thread_id: str) -> Path:
    """The file that has what each file was when the thread last read or wrote it."""
    return state_folder() / engine / "seen" / file_name(thread_id, ".json")


def may_have_turns(engine: str, thread_id: str) -> bool:
    return places().database.exists() or (places().checkpoints / journal_name(engine, thread_id)).exists()


def delete(engine: str, thread_id: str) -> None:
    seen_file(engine, thread_id).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(places().checkpoints / journal_name(engine, thread_id))
    if places().database.exists():
        from acptree.project import journal, tidy

        try:
            tidy.delete_thread(places(), journal_name(engine, thread_id))
        except journal.FAILURES as error:
            raise Failure(
                "checkpoint", f"The thread is deleted, but its turns are still in the journal: {error}"
            ) from None
