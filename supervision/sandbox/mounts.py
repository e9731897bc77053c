"""A policy as bubblewrap's mounts for one command. It looks at the disk, so it blocks."""

import hashlib
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from acptree.supervision.paths import is_within
from acptree.supervision.sandbox.policy import Policy, deepest

# A thread has its own of these. They are where most sockets are, to which a read-only mount would let it connect.
# Each is a folder of the thread's, under this name.
TEMPORARY = {"/tmp": "tmp", "/var/tmp": "var-tmp", "/dev/shm": "shm"}
EMPTY = ("/run", "/var/run")
# NixOS keeps its programs here.
_STILL_NEEDED = ("/run/current-system", "/run/opengl-driver")
# bubblewrap reads the whole table of mounts for each one that it adds, so thousands would take minutes.
MOST_MOUNTS = 500
TOO_MANY = (
    "The rules name {} files and folders one by one, and the sandbox can take {}. "
    "Deny the folder that holds such files, in the place of a wildcard that matches each."
)

Mount = tuple[str, tuple[str, ...]]  # a place, and the options that come before it


def _private() -> list[str]:
    present = {os.path.realpath(each) for each in (*TEMPORARY, *EMPTY) if os.path.isdir(each)}
    return sorted({*present, "/dev/shm"})  # A command's /dev has that folder, whatever the machine's has.


def is_covered(path: str) -> bool:
    """Return whether a path is below one of the folders of which commands have their own."""
    return deepest(_private(), path) not in (None, path)


def still_shown(home: str) -> list[str]:
    """Return what commands need of the folders of which they have their own."""
    python = str(Path(sys.executable).resolve().parents[1])  # In an archive, `sys.base_prefix` is only its `bin`.
    needed = (*map(os.path.realpath, (home, sys.base_prefix, python)), *_STILL_NEEDED)
    return list(filter(is_covered, needed))


def arguments(policy: Policy, folder: Path, caches: Mapping[str, str]) -> list[str]:
    """Return the options for a command of the sandbox in `folder`. `caches` has the overlay for each cache."""
    mounts: list[Mount] = [("/", ("--ro-bind", "/")), ("/dev", ("--dev",)), ("/proc", ("--proc",))]
    for each in _private():
        mounts.append((each, ("--bind", str(folder / TEMPORARY[each])) if each in TEMPORARY else ("--tmpfs",)))
    mounts += [(each, ("--ro-bind", each)) for each in policy.shown if os.path.exists(each)]
    mounts += [(place, ("--bind", overlay)) for place, overlay in caches.items()]
    for each in filter(os.path.isdir, policy.sources):
        is_open = deepest((*policy.opened, *policy.allowed_within), each)
        mounts.append((each, ("--bind" if is_open else "--ro-bind", each)))
    mounts += [(each, ("--bind", each)) for each in _writable(policy, folder)]
    in_view = {place: options[-1] == place or place in caches for place, options in mounts}

    def is_in_view(path: str) -> bool:
        return in_view[deepest(in_view, path) or "/"]

    needed = (*in_view, *policy.landmarks)
    masked: list[str] = []

    def mask(path: str) -> None:
        if not os.path.isdir(path):
            mounts.append((path, ("--ro-bind", _stand_in(folder, policy.stand_ins.get(path)))))
            return
        masked.append(path)
        # git would commit the removal of a file that seems to be missing, but not of one that is refused to it.
        must_refuse = deepest(policy.checkouts, path) is not None
        is_passed_through = any(is_within(place, path) for place in needed if place != path)
        mounts.append((path, ("--perms", "0000" if must_refuse and not is_passed_through else "0111", "--tmpfs")))
        if must_refuse and is_passed_through:
            for entry in sorted(map(str, Path(path).iterdir())):
                if not in_view.get(entry):
                    mask(entry)

    for path in sorted({*policy.hidden, *_sockets()}):
        # A mount on a missing path would create it. The user's own sockets in the workspace are out of reach too.
        if os.path.exists(path) and is_in_view(path):
            in_view[path] = False
            mask(path)
    for path in policy.landmarks:
        if os.path.isfile(path) and not is_in_view(path):
            mask(path)
    if len(mounts) > MOST_MOUNTS:
        raise OSError(TOO_MANY.format(len(mounts), MOST_MOUNTS))
    mounts.sort(key=lambda mount: mount[0].rstrip("/").count("/"))
    words = [word for place, options in mounts for word in (*options, place)]
    # A file that was moved into /dev would be gone with the command.
    return words + [word for path in ("/dev", *masked) for word in ("--remount-ro", path)]


def _writable(policy: Policy, folder: Path) -> Iterator[str]:
    # A second mount inside the first would make renames between them fail.
    found: list[str] = []
    covers = (*policy.hidden, *policy.shown, *policy.temporary)
    for path in sorted({*policy.opened, *policy.allowed_within}):
        is_inside = deepest((*found, *covers), path) in found
        # A place that has become a link since it was granted is no longer that place.
        if not is_inside and os.path.exists(path) and os.path.realpath(path) == path:
            found.append(path)
            yield path
    yield str(folder / "tmp")


def _sockets() -> Iterator[str]:
    """Yield the paths of the sockets outside. Those of the sandbox are in its own network, so they are not listed."""
    with open("/proc/net/unix", "rb") as table:
        rows = [line.removesuffix(b"\n").split(None, 7) for line in table][1:]
    names = {os.fsdecode(name) for row in rows for name in row[7:] if not name.startswith(b"@")}
    listed = set(filter(os.path.isabs, names))
    # A relative path is listed as it was given, so it is tried from the folder of each process.
    for name in names - listed:
        listed |= {f"/proc/{pid}/cwd/{name}" for pid in os.listdir("/proc") if pid.isdigit()}
    for path in listed:
        with suppress(OSError):
            if stat.S_ISSOCK(os.stat(path).st_mode):
                yield os.path.realpath(path)


def _stand_in(folder: Path, text: str | None) -> str:
    """Return a file with this text, or one that cannot be read."""
    content = os.fsencode(text or "")
    path = folder / ("unreadable" if text is None else f"stand-in-{hashlib.sha256(content).hexdigest()[:16]}")
    if not path.exists():
        path.write_bytes(content)
        path.chmod(0 if text is None else 0o400)
    return str(path)
