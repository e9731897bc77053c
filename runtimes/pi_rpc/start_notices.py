"""What is checked and said when a process has started, about what it lacks."""

import os
from collections.abc import Iterator

from acptree.protocol.jsonrpc.errors import Failure
from acptree.runtimes.interface.workspace import Workspace
from acptree.runtimes.pi_rpc import trust
from acptree.runtimes.pi_rpc.hook import Hook
from acptree.runtimes.pi_rpc.launch import HOOK, PiConfig


def shortcomings(config: PiConfig, workspace: Workspace, hook: Hook) -> Iterator[str]:
    """Yield a warning for each thing that the thread can do without, and raise for one that it cannot."""
    title = config.package.title
    if not hook.session.trusted:
        yield trust.warning(config, workspace.cwd)
    if not config.extension:
        yield (
            f"{title} cannot see acptree's extension, as when it runs in a container.\nPermission modes, "
            f"the editor's MCP servers and additional folders, /reload and the old text of files are unavailable. "
            f"To have them, make {os.path.dirname(HOOK)} visible to it at that same path."
        )
    if workspace.system_prompt and not hook.loaded:
        raise Failure("unsupported", f"{title} has not loaded acptree's extension, which systemPrompt needs.")
