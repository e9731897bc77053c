"""A policy as the mounts for one command. It looks at the disk, so it blocks."""

import hashlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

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
    "The rules open {} files and folders one by one, and the sandbox can take {}. "
    "Allow the folder that holds such files, in the place of a wildcard that matches each."
)
# The modes of the empty folders that hide others. git would commit the removal of a file that seems to be missing,
# but not of one that is refused to it.
_REFUSING = "0000"
_SEEMING_EMPTY = "0111"
_DATAGRAMS = b"0002"

Mount = tuple[str, tuple[str, ...]]  # a place, and the options that come before it


class View(NamedTuple):
    options: list[str]  # bubblewrap's
    masks: dict[str, str]  # what the holder then covers, each with its cover
    unmasked: list[str]  # the names under which sockets for datagrams were made that have since gone


def make_covers(tools: Path) -> None:
    (tools / "unreadable").touch(0)
    for mode in (_REFUSING, _SEEMING_EMPTY):
        (tools / mode).mkdir()
        (tools / mode).chmod(int(mode, 8))


@cache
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


def view(policy: Policy, folder: Path, tools: Path, caches: Mapping[str, str]) -> View:
    """Return the mounts for a command of the sandbox in `folder`. `caches` has the overlay for each cache."""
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

    passed_through = {above for place in (*in_view, *policy.landmarks) for above in _folders_above(place)}
    masked: list[str] = []
    masks: dict[str, str] = {}

    def mode_for(path: str) -> str:
        return _REFUSING if deepest(policy.checkouts, path) else _SEEMING_EMPTY

    def mount_mask(path: str) -> None:
        if not os.path.isdir(path):
            text = policy.stand_ins.get(path)
            mounts.append((path, ("--ro-bind", f"{tools}/unreadable" if text is None else _stand_in(folder, text))))
            return
        masked.append(path)
        mounts.append((path, ("--perms", _SEEMING_EMPTY if path in passed_through else mode_for(path), "--tmpfs")))
        if mode_for(path) == _REFUSING and path in passed_through:
            for entry in sorted(map(str, Path(path).iterdir())):
                if not in_view.get(entry):
                    mount_mask(entry)

    sockets, gone = _sockets()
    # A mount on a missing path would create it. The user's own sockets in the workspace are out of reach too.
    for path, is_folder in sorted(_present({*policy.hidden, *sockets}, policy)):
        if is_in_view(path):
            in_view[path] = False
            if path in passed_through or path in policy.stand_ins:
                mount_mask(path)
            else:
                masks[path] = f"{tools}/{mode_for(path) if is_folder else 'unreadable'}"
    for path in policy.landmarks:
        if os.path.isfile(path) and not is_in_view(path):
            mount_mask(path)
    if len(mounts) > MOST_MOUNTS:
        raise OSError(TOO_MANY.format(len(mounts), MOST_MOUNTS))
    mounts.sort(key=lambda mount: mount[0].rstrip("/").count("/"))
    words = [word for place, options in mounts for word in (*options, place)]
    # A file that was moved into /dev would be gone with the command.
    words += [word for path in ("/dev", *masked) for word in ("--remount-ro", path)]
    return View(words, masks, [each for each in gone if not os.path.isabs(each) or is_in_view(os.path.realpath(each))])


def _folders_above(path: str) -> Iterator[str]:
    while path != "/":
        path = os.path.dirname(path)
        yield path


def _present(paths: Iterable[str], policy: Policy) -> Iterator[tuple[str, bool]]:
    """Yield each of these paths that exists, and whether it is a folder."""
    for path in paths:
        try:
            yield path, stat.S_ISDIR(os.stat(path).st_mode)
        except PermissionError:
            # A command that has closed the folder above could open it again.
            closed = next(filter(os.path.exists, _folders_above(path)))
            if not policy.against_write(closed):
                yield closed, True
        except OSError:
            pass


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


def _sockets() -> tuple[set[str], list[str]]:
    """Return the paths of the sockets outside, and the names that those for datagrams no longer have.

    The holder judges each connection, but a datagram needs none. The sandbox's own are in another network's table.
    """
    with open("/proc/net/unix", "rb") as table:
        rows = [line.removesuffix(b"\n").split(None, 7) for line in table][1:]
    types = {os.fsdecode(name): row[4] for row in rows for name in row[7:] if not name.startswith(b"@")}
    found: set[str] = set()
    gone = []
    for name, kind in types.items():
        if os.path.isabs(name):
            paths = list(_that_are_sockets([name]))
        else:
            # A relative path is listed as it was given, so it is tried from the folder of each process.
            paths = list(_that_are_sockets(f"/proc/{pid}/cwd/{name}" for pid in os.listdir("/proc") if pid.isdigit()))
        found.update(paths)
        if kind == _DATAGRAMS and not paths:
            gone.append(name)
    return found, gone


def _that_are_sockets(paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        with suppress(OSError):
            if stat.S_ISSOCK(os.stat(path).st_mode):
                yield os.path.realpath(path)


def _stand_in(folder: Path, text: str) -> str:
    """Return a file with this text."""
    content = os.fsencode(text)
    path = folder / f"stand-in-{hashlib.sha256(content).hexdigest()[:16]}"
    if not path.exists():
        path.write_bytes(content)
        path.chmod(0o400)
    return str(path)
