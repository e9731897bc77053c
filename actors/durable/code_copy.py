"""A host's own copy of acptree.

A host outlives upgrades, and goes on importing modules and handing JavaScript files to engines. From the install it
would get the next version's, or none.
"""

import os
import shutil
from contextlib import suppress
from importlib.util import find_spec

from acptree.actors.connection import sockets

PACKAGES = ("actors", "cli", "project", "protocol", "runtimes", "state", "supervision")
PROBE_SECONDS = 1


def copy_packages(folder: str) -> None:
    """Make `folder` a place to import acptree from. What Python has compiled there before stays valid."""
    for package in PACKAGES:
        spec = find_spec(f"acptree.{package}")
        assert spec and spec.origin
        target = os.path.join(folder, "acptree", package)
        shutil.copytree(os.path.dirname(spec.origin), target, False, _being_written, _copy_file, dirs_exist_ok=True)
        for inner, _, _ in os.walk(target):
            os.chmod(inner, 0o700)  # An install can be read-only.


def _being_written(folder: str, names: list[str]) -> list[str]:
    """Another Python's compiled files, which are renamed in a moment."""
    return [name for name in names if ".pyc." in name]


def _copy_file(source: str, target: str) -> None:
    times = os.stat(source)
    with suppress(FileNotFoundError):
        if (os.stat(target).st_mtime_ns, os.path.getsize(target)) == (times.st_mtime_ns, times.st_size):
            return  # from the last host
    shutil.copyfile(source, target)
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))


def copy_for(host_path: str) -> str:
    """The copy for a host that is about to start. Those of hosts that have gone are removed. Needs the start lock."""
    socket_folder, own = os.path.split(host_path)
    copies = os.path.join(os.path.dirname(socket_folder), "code")
    os.makedirs(copies, 0o700, exist_ok=True)
    for name in set(os.listdir(copies)) - {own}:
        with suppress(OSError):
            try:
                sockets.connect(os.path.join(socket_folder, name), PROBE_SECONDS).close()
            except (FileNotFoundError, ConnectionRefusedError):
                sockets.remove(os.path.join(socket_folder, name))
                shutil.rmtree(os.path.join(copies, name))
    folder = os.path.join(copies, own)
    copy_packages(folder)
    return folder
