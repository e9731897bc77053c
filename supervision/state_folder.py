"""Where acptree keeps its state. It is needed before the first child starts, so on POSIX it imports nothing."""

import os
import sys
from functools import cache


@cache
def state_path() -> str:
    """Return the state folder of this process, which is worked out once."""
    chosen = os.environ.get("ACPTREE_STATE_DIR", "").strip()
    return os.path.abspath(os.path.expanduser(chosen or _usual_path()))


def _usual_path() -> str:
    if sys.platform == "win32":
        import platformdirs

        return platformdirs.user_state_dir("acptree", appauthor=False)
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    chosen = os.environ.get("XDG_STATE_HOME", "").strip()
    return os.path.join(chosen if os.path.isabs(chosen) else usual, "acptree")
