"""Whether a thread of pi can give up its process and lose nothing."""

import os

from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.pi_rpc.launch import CLASSES_BY_NAME, DELEGATION_FILE, HOOK

BUILT_IN = "builtin:"


def holds_nothing(memory: Json) -> bool:
    """Return whether a process has nothing in its memory alone.

    A pi that does not say which extensions it has may have any.
    """
    match memory:
        # pi renews the provider's prompt cache while that is likely to save money.
        case {"extensions": list(extensions), "tools": list(tools), "warming": False}:
            # pi's own MCP servers have sessions. The editor's belong to the thread, and outlive the process.
            servers = any(name.startswith("mcp__") and path != HOOK for name, path in tools)
            return not servers and not any(map(_is_the_users, extensions))
    return False


def _is_the_users(path: str) -> bool:
    """Return whether an extension is the user's.

    Stopping pi would run its hooks, and drop whatever it keeps in memory.
    """
    ours = path in (HOOK, CLASSES_BY_NAME) or os.path.basename(path) == DELEGATION_FILE
    return not (ours or path.startswith(BUILT_IN))
