"""One file's change as `git diff` would print it, with the file's own bytes and its executable bit."""

import os
import re
import stat

from acptree.project.repository import top_of
from acptree.project.versions import Version
from acptree.protocol.diffs import hunks_of
from acptree.protocol.events import Diff

_ESCAPED = re.compile(r'[\x00-\x1f\x7f"\\\udc80-\udcff]')


def base_of(folder: str) -> str:
    """Return the folder from which a patch names its files. `git apply` reads them from the repository's top."""
    return top_of(folder) or folder


def patch(path: str, base: str, before: Version | None, after: Version | None, old: bytes, new: bytes) -> bytes:
    name = _relative(path, base)
    old_name = _quoted(f"a/{name}")
    new_name = _quoted(f"b/{name}")
    header = [f"diff --git {old_name} {new_name}", *_modes(before, after)]
    if old != new:
        ending = "\t" if " " in name else ""
        header.append(f"--- {old_name}{ending}" if before else "--- /dev/null")
        header.append(f"+++ {new_name}{ending}" if after else "+++ /dev/null")
    # Latin-1 gives each byte a character of its own, whatever the file's encoding.
    hunks = "".join(hunks_of(Diff(path, old.decode("latin-1"), new.decode("latin-1"))))
    return os.fsencode("\n".join(header) + "\n") + hunks.encode("latin-1")


def _relative(path: str, base: str) -> str:
    try:
        return os.path.relpath(path, base).replace(os.sep, "/")
    except ValueError:  # It is on another drive.
        return path.replace(os.sep, "/")


def _quoted(name: str) -> str:
    escaped = _ESCAPED.sub(lambda found: f"\\{ord(found[0]) & 0xFF:03o}", name)
    return name if escaped == name else f'"{escaped}"'


def _modes(before: Version | None, after: Version | None) -> list[str]:
    old, new = ("100755" if side and side.mode & stat.S_IXUSR else "100644" for side in (before, after))
    if before is None:
        return [f"new file mode {new}"]
    if after is None:
        return [f"deleted file mode {old}"]
    return [] if old == new else [f"old mode {old}", f"new mode {new}"]
