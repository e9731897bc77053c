"""The additional folders that each thread was last opened with. An editor restores them from a list of threads."""

import logging
from pathlib import Path

import attrs

from acptree.protocol.events import ThreadInfo
from acptree.protocol.json_files import read_object
from acptree.protocol.jsonrpc.framing import encode
from acptree.protocol.structure import lenient
from acptree.state.files import file_name, scan, state_folder, write_private

log = logging.getLogger(__name__)


def _folder(engine: str) -> Path:
    return state_folder() / engine / "folders"


def keep_folders(engine: str, thread_id: str, folders: tuple[str, ...]) -> None:
    file = _folder(engine) / file_name(thread_id, ".json")
    try:
        if folders:
            write_private(file, encode({"version": 1, "folders": folders}))
        elif file.exists():
            file.unlink()
    except OSError as error:
        log.warning(
            "The additional folders of thread %s could not be stored, and will not be listed: %s", thread_id, error
        )


def with_folders(engine: str, threads: list[ThreadInfo]) -> list[ThreadInfo]:
    files = {entry.name: entry.path for entry in scan(_folder(engine))}
    return [
        attrs.evolve(thread, extra_directories=lenient(tuple[str, ...], read_object(file).get("folders")))
        if (file := files.get(file_name(thread.id, ".json")))
        else thread
        for thread in threads
    ]
