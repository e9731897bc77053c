"""Choosing this machine's back end, trying it, and the folders in which sandboxes keep their files."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from acptree.state.files import make_private_folder, scan, state_folder
from acptree.supervision.actor import Actor
from acptree.supervision.blocking import off_loop, tidy_up
from acptree.supervision.process.holds import is_held, take_hold
from acptree.supervision.sandbox.back_end import BackEnd, Unavailable
from acptree.supervision.sandbox.self_test import try_out

ON_WINDOWS = "There is none for Windows. Run acptree in WSL 2, or leave out --sandbox."

_passed: set[str] = set()  # the programs of the back ends that have passed their test


class Folder:
    """A private folder for one sandbox. One whose acptree was killed is removed with the next. It blocks."""

    def __init__(self) -> None:
        top = state_folder() / "sandboxes"
        make_private_folder(top)
        hold = top / f"{os.urandom(4).hex()}.hold"
        self._hold = take_hold(hold)
        self.path = hold.resolve().with_suffix("")
        self.path.mkdir(0o700)

    def remove(self) -> None:
        """Remove this folder, and those that nobody holds any more."""
        os.close(self._hold)
        for entry in scan(self.path.parent):
            if entry.is_dir() and not is_held(f"{entry.path}.hold"):
                _remove_tree(entry.path)
                Path(f"{entry.path}.hold").unlink(missing_ok=True)


def _remove_tree(top: str) -> None:
    # Go's cache and an overlay's work folder are made read-only.
    for folder, inner, _ in os.walk(top):
        for path in (os.path.join(folder, name) for name in inner):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(top, ignore_errors=True)


def back_end_in(folder: Folder, env: Mapping[str, str], warn: Callable[[str], None]) -> BackEnd:
    """Return this machine's back end, or raise Unavailable. It blocks."""
    if sys.platform == "win32":
        raise Unavailable(ON_WINDOWS)
    if sys.platform == "darwin" or env.get("ACPTREE_SRT", "").strip():
        from acptree.supervision.sandbox.srt import Srt

        return Srt(folder.path, env, warn)
    from acptree.supervision.sandbox.bubblewrap import Bubblewrap

    return Bubblewrap(folder.path, env, warn)


async def require_working(parent: Actor, env: Mapping[str, str]) -> str:
    """Raise Unavailable unless the sandbox passes its test, which is run once. Return the program it is built on."""
    folder = await off_loop(Folder)
    try:
        back_end = await off_loop(back_end_in, folder, env, lambda _: None)
        if back_end.built_on not in _passed:
            await try_out(parent, back_end, dict(env))
            _passed.add(back_end.built_on)
        return back_end.built_on
    finally:
        await tidy_up(folder.remove)
