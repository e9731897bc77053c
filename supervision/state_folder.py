"""Where acptree keeps its state. It is needed before the first child starts, so on POSIX it imports nothing."""

import os
import sys
from functools import cache


@cache
def state_path() -> str:
    """Return the state folder of this process, which is worked out once."""
    return os.path.abspath(state_path_in(os.environ))


def state_path_in(env: "os._Environ[str] | dict[str, str]") -> str:
    """Return the state folder of a process with this environment. It may be relative to that process's folder."""
    return os.path.expanduser(env.get("ACPTREE_STATE_DIR", "").strip() or _usual_path(env.get("XDG_STATE_HOME", "")))


def _usual_path(state_home: str) -> str:
    if sys.platform == "win32":
        import platformdirs

        return platformdirs.user_state_dir("acptree", appauthor=False)
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    chosen = state_home.strip()
    return os.path.join(chosen if os.path.isabs(chosen) else usual, "acptree")
