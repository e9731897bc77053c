"""The files that hold what a thread's subagents did and cost, which no engine stores. Everything here blocks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acptree.protocol.json_files import ABSENT, read_record
from acptree.protocol.jsonrpc.framing import Json, decode, encode
from acptree.state.files import exists, file_name, make_private_folder, matching, write_private
from acptree.state.thread_state import Kind, ThreadState

_LOG = ".jsonl"


class SubagentFiles:
    """A thread's logs, one for each tool call that had subagents. A log only grows, so a crash costs only its end."""

    def __init__(self, stored: ThreadState) -> None:
        self._folder = stored.path(Kind.SUBAGENTS)

    def exist(self) -> bool:
        return exists(self._folder)

    def logs(self) -> set[Path]:
        return set(matching(self._folder, f"*{_LOG}"))

    def log_of(self, call_id: str) -> Path:
        return self._folder / file_name(call_id, _LOG)

    def add(self, call_id: str, records: list[Json]) -> None:
        make_private_folder(self._folder)
        with open(self.log_of(call_id), "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.writelines(b"\n" + encode({"version": 1, **record}).rstrip() for record in records)

    def read(self, call_id: str) -> Iterator[Json]:
        with suppress(*ABSENT), self.log_of(call_id).open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    record = decode(line)
                    if isinstance(record, dict):
                        yield record

    def costs(self) -> Json:
        return read_record(str(self._folder / "costs.json"))

    def keep_costs(self, costs: Json) -> None:
        write_private(self._folder / "costs.json", encode({"version": 1, **costs}))
