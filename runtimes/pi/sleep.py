"""Whether a thread of pi can give up its process and lose nothing."""

import os

from acptree.runtimes.pi_rpc.launch import CLASSES_BY_NAME, DELEGATION_FILE, HOOK
from acptree.runtimes.pi_rpc.messages import Memory

# The second is how older versions name the one extension that they have built in.
BUILT_IN = ("builtin:", "<inline:llama.cpp>")


def holds_nothing(memory: Memory) -> bool:
    """Return whether a process has nothing in its memory alone."""
    # A pi that does not say which extensions it has may have any.
    if memory.warming or memory.extensions is None:
        return False
    # pi's own MCP servers have sessions. The editor's belong to the thread, and outlive the process.
    has_servers = any(name.startswith("mcp__") and path != HOOK for name, path in memory.tools.items())
    return not has_servers and not any(map(_is_the_users, memory.extensions))


def _is_the_users(path: str) -> bool:
    """Return whether an extension is the user's.

    Stopping pi would run its hooks, and drop whatever it keeps in memory.
    """
    ours = path in (HOOK, CLASSES_BY_NAME) or os.path.basename(path) == DELEGATION_FILE
    return not (ours or path.startswith(BUILT_IN))
