"""The folders and servers that a thread is opened with."""

import os
from pathlib import Path

from attrs import Factory, field, frozen

from acptree.protocol.acp.requests import McpServer, SystemPrompt
from acptree.protocol.jsonrpc.errors import invalid_params
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.text import is_path


@frozen
class Original:
    """The request behind a thread or a prompt, for an engine that speaks ACP itself."""

    params: Json = field(factory=dict, repr=False)
    extra: Json = Factory(dict)  # the engine adds what else belongs in the result


@frozen
class Workspace:
    cwd: str
    extra_directories: tuple[str, ...] = ()
    mcp_servers: tuple[McpServer, ...] = ()
    original: Original = field(factory=Original, eq=False)
    system_prompt: SystemPrompt | None = None

    def within(self, path: str) -> Path | None:
        """Return the real path of `path` relative to the workspace folder that holds it, or None if it is outside."""
        real = Path(os.path.realpath(path))
        roots = map(os.path.realpath, (self.cwd, *self.extra_directories))
        return next((real.relative_to(root) for root in roots if real.is_relative_to(root)), None)

    def spelled(self, path: str) -> str | None:
        """Return `path` below the editor's name for its folder, which may be a link, or None if it is outside."""
        for root in (self.cwd, *self.extra_directories):
            for name in (root, os.path.realpath(root)):
                if Path(path).is_relative_to(name):
                    return str(root / Path(path).relative_to(name))
        return None


def same_folder(one: str, other: str) -> bool:
    if not (is_path(one) and is_path(other)):
        return False
    return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))


def require_folder(thread_id: str, stored: str, asked: Workspace | None) -> None:
    """Refuse to open a thread from a project other than its own, or in one that has gone."""
    if asked and not same_folder(stored, asked.cwd):
        raise invalid_params(f"Thread {thread_id} belongs to {stored}, not to {asked.cwd}.")
    if not os.path.isdir(stored):
        raise invalid_params(f"Thread {thread_id} belongs to {stored}, which no longer exists.")
