"""What a thread's subagents did and cost. No engine stores that with the thread. All of it blocks."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acptree.protocol.json_files import read_object
from acptree.protocol.jsonrpc.framing import Json, decode, encode
from acptree.state.files import file_name, make_private_folder, matching, state_folder, write_private

_LOG = ".jsonl"


class SubagentFiles:
    """One log for each tool call that had subagents. It is only added to, so a crash costs only its end."""

    def __init__(self, engine: str, thread_id: str) -> None:
        self._folder = state_folder() / engine / "subagents" / file_name(thread_id, ".d")

    def exist(self) -> bool:
        return os.path.isdir(self._folder)

    def logs(self) -> set[Path]:
        return set(matching(self._folder, f"*{_LOG}"))

    def log_of(self, call_id: str) -> Path:
        return self._folder / file_name(call_id, _LOG)

    def add(self, call_id: str, records: list[Json]) -> None:
        make_private_folder(self._folder)
        with open(self.log_of(call_id), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.writelines(b"\n" + encode({"version": 1, **record}).rstrip() for record in records)

    def read(self, call_id: str) -> Iterator[Json]:
        with suppress(OSError), self.log_of(call_id).open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    if isinstance(record := decode(line), dict):
                        yield record

    def costs(self) -> Json:
        return read_object(str(self._folder / "costs.json"))

    def keep_costs(self, costs: Json) -> None:
        write_private(self._folder / "costs.json", encode({"version": 1, **costs}))

    def copy_to(self, other: "SubagentFiles") -> None:
        if self.exist():
            shutil.copytree(self._folder, other._folder, dirs_exist_ok=True)

    def copy_logs_to(self, other: "SubagentFiles", call_ids: set[str]) -> None:
        """For a thread that has only these calls. The costs are not kept by call, and so are left out."""
        for log in self.logs().intersection(map(self.log_of, call_ids)):
            make_private_folder(other._folder)
            shutil.copy(log, other._folder)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder)
