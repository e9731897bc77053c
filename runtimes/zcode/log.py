"""The engine's own log, which is the only place where it names an MCP server that did not start."""

import json
from contextlib import suppress
from pathlib import Path

from acptree.state.files import matching


class EngineLog:
    """What is written to a thread's log folder from now on."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._read: dict[Path, int] = {}
        with suppress(OSError):
            self._read = {file: file.stat().st_size for file in matching(folder, "*.jsonl")}

    def failed_servers(self) -> dict[str, str]:
        """Return the cause for each MCP server that has failed since the last call.

        Z.ai's own fail for anyone without its plan.
        """
        failures = {}
        for line in self._new_lines():
            with suppress(ValueError, RecursionError):
                match json.loads(line) if b"mcp.server.failed" in line else None:
                    case {"context": {"officialAuthKind": kind}} if kind:
                        pass
                    case {"event": "mcp.server.failed", "context": {"mcpServerName": str(name)} as context} if name:
                        failures[name] = str(context.get("error") or "it gave no reason")
        return failures

    def _new_lines(self) -> list[bytes]:
        lines = []
        with suppress(OSError):
            for path in sorted(matching(self.folder, "*.jsonl")):
                with open(path, "rb") as file:
                    file.seek(self._read.get(path, 0))
                    lines += file.readlines()
                    self._read[path] = file.tell()
        return lines
