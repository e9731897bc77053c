"""Judging and carrying out each call by which a command would make, change or remove a file.

Mounts cannot protect a name that does not exist yet, such as a new `.envrc` or `.git/commondir`, and a watcher could
not tell the command's files from the user's. So the holder does this work in the command's place, with its rights and
in its view of the mounts. It serves one call at a time, so nothing is renamed between a judgement and its work.
"""

import errno
import os
import stat
from collections.abc import Callable

from acptree.supervision.sandbox import pipes, seccomp
from acptree.supervision.sandbox.caller import HERE, Caller, Entry, File
from acptree.supervision.sandbox.policy import NOTHING, Policy, Why, Zone

AT_REMOVEDIR = 0x200
AT_SYMLINK_FOLLOW = 0x400
AT_EMPTY_PATH = 0x1000
RENAME_EXCHANGE = 2

# Each older call as the newer one, with that one's arguments.
_AS_NEWER: dict[str, Callable[..., tuple[object, ...]]] = {
    "open": lambda path, flags, mode, *_: ("openat", HERE, path, flags, mode),
    "creat": lambda path, mode, *_: ("openat", HERE, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode),
    "mkdir": lambda path, mode, *_: ("mkdirat", HERE, path, mode),
    "mknod": lambda path, mode, *_: ("mknodat", HERE, path, mode),
    "symlink": lambda target, path, *_: ("symlinkat", target, HERE, path),
    "link": lambda old, new, *_: ("linkat", HERE, old, HERE, new, 0),
    "rename": lambda old, new, *_: ("renameat2", HERE, old, HERE, new, 0),
    "renameat": lambda *given: ("renameat2", *given[:4], 0),
    "unlink": lambda path, *_: ("unlinkat", HERE, path, 0),
    "rmdir": lambda path, *_: ("unlinkat", HERE, path, AT_REMOVEDIR),
    "chmod": lambda path, mode, *_: ("fchmodat", HERE, path, mode),
}


def serve(call: seccomp.Call, policy: Policy, refused: Callable[[str, Why], None]) -> None:
    """Answer one call. Raises OSError if its thread has gone."""
    name, *arguments = _AS_NEWER[call.name](*call.arguments) if call.name in _AS_NEWER else (call.name, *call.arguments)
    with Caller(call.pid) as caller:
        try:
            getattr(Write(call, caller, policy, refused), str(name))(*arguments)
        except OSError as error:
            call.fail(error.errno or errno.EIO)
        except (OverflowError, ValueError):
            call.fail(errno.EINVAL)


class Write:
    """One call. Each public method has the name and the arguments of a system call, and answers it or raises."""

    def __init__(self, call: seccomp.Call, caller: Caller, policy: Policy, refused: Callable[[str, Why], None]) -> None:
        self._call = call
        self._caller = caller
        self._policy = policy
        self._refused = refused

    def _path(self, folder: int, address: int) -> str:
        return self._caller.absolute(folder, self._caller.text_at(address))

    def _require(self, path: str, why: Why | None) -> None:
        if why:
            self._refused(path, why)
            raise OSError(errno.EROFS if why is Why.OUTSIDE else errno.EACCES, "")

    def _new(self, folder: int, address: int, *, is_folder: bool = False) -> Entry:
        """Return a place at which something may be made. Programs tell an existing one from a refused one."""
        path = self._path(folder, address)
        entry = self._caller.entry(path)
        if entry.status():
            raise OSError(errno.EEXIST, "")
        if path.endswith("/") and not is_folder:
            raise OSError(errno.ENOENT, "")
        self._require(entry.path, self._policy.against_write(entry.path))
        return entry

    def _changeable(self, found: File | Entry, *, in_place: bool = True) -> File:
        if isinstance(found, Entry):
            raise OSError(errno.ENOENT, "")
        if found.path:
            self._require(found.path, self._policy.against_write(found.path))
            # Package managers link their files from a store that other projects share.
            is_linked = stat.S_ISREG(found.status.st_mode) and found.status.st_nlink > 1
            if in_place and is_linked and not self._policy.is_temporary(found.path):
                self._require(found.path, Why.LINKED)
        return found

    def _require_place_for_link(self, entry: Entry) -> None:
        # In a git folder, a link could stand for a submodule's folder, and so for its settings.
        in_git = self._policy.zone_of(os.path.dirname(entry.path)) in (Zone.GIT, Zone.REFS)
        self._require(entry.path, Why.PROTECTED if in_git else self._policy.against_move(entry.path))

    def openat(self, folder: int, address: int, flags: int, mode: int, *_: int) -> None:
        flags &= 0x7FFFFFFF
        if flags & os.O_PATH:  # The other flags then mean nothing, and nothing can be written.
            self._call.go_on()
            return
        path = self._path(folder, address)
        if flags & os.O_CREAT and path.endswith("/"):
            raise OSError(errno.EISDIR, "")
        is_exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        found = self._caller.followed(path, follow=not (is_exclusive or flags & os.O_NOFOLLOW))
        if flags & (os.O_CREAT | os.O_TMPFILE):
            self._caller.adopt_umask()
        if isinstance(found, Entry) and flags & os.O_CREAT:
            self._require(found.path, self._policy.against_write(found.path))
            _give(self._call, found.name, flags | os.O_NOFOLLOW, mode, found.folder)
        elif is_exclusive:
            raise OSError(errno.EEXIST, "")
        elif isinstance(found, File) and stat.S_ISFIFO(found.status.st_mode):
            pipes.answer_when_open(self._call, self._changeable(found).handle, flags)
        else:
            _give(self._call, self._changeable(found).handle, flags & ~os.O_NOFOLLOW, mode)

    def truncate(self, address: int, size: int, *_: int) -> None:
        os.truncate(self._changeable(self._caller.followed(self._path(HERE, address))).handle, size)
        self._call.succeed()

    def fchmodat(self, folder: int, address: int, mode: int, *_: int) -> None:
        self._change_mode(self._caller.followed(self._path(folder, address)), mode)

    def fchmod(self, descriptor: int, mode: int, *_: int) -> None:
        self._change_mode(self._caller.behind(f"fd/{descriptor & 0xFFFFFFFF}"), mode)

    def _change_mode(self, found: File | Entry, mode: int) -> None:
        os.chmod(self._changeable(found, in_place=False).handle, mode & 0o7777)
        self._call.succeed()

    def mkdirat(self, folder: int, address: int, mode: int, *_: int) -> None:
        entry = self._new(folder, address, is_folder=True)
        self._caller.adopt_umask()
        os.mkdir(entry.name, mode & 0o7777, dir_fd=entry.folder)
        self._call.succeed()

    def mknodat(self, folder: int, address: int, mode: int, *_: int) -> None:
        if stat.S_ISCHR(mode & 0xFFFF) or stat.S_ISBLK(mode & 0xFFFF):
            raise OSError(errno.EPERM, "")
        entry = self._new(folder, address)
        self._caller.adopt_umask()
        os.mknod(entry.name, mode & 0xFFFF, dir_fd=entry.folder)
        self._call.succeed()

    def symlinkat(self, target: int, folder: int, address: int, *_: int) -> None:
        entry = self._new(folder, address)
        self._require_place_for_link(entry)
        os.symlink(self._caller.text_at(target), entry.name, dir_fd=entry.folder)
        self._call.succeed()

    def linkat(self, old_folder: int, old: int, folder: int, address: int, flags: int, *_: int) -> None:
        text = self._caller.text_at(old)
        if not text and flags & AT_EMPTY_PATH:
            found: File | Entry = self._caller.behind(f"fd/{old_folder & 0xFFFFFFFF}")
        else:
            path = self._caller.absolute(old_folder, text)
            found = self._caller.followed(path, follow=bool(flags & AT_SYMLINK_FOLLOW))
        if isinstance(found, Entry):
            raise OSError(errno.ENOENT, "")
        entry = self._new(folder, address)
        # A second name would be a way to write it. Programs copy a file on this error.
        if found.path and self._policy.against_write(found.path):
            raise OSError(errno.EXDEV, "")
        if stat.S_ISLNK(found.status.st_mode):
            self._require_place_for_link(entry)
        os.link(found.handle, entry.name, dst_dir_fd=entry.folder, follow_symlinks=True)
        self._call.succeed()

    def unlinkat(self, folder: int, address: int, flags: int, *_: int) -> None:
        path = self._path(folder, address)
        entry = self._caller.entry(path)
        if not entry.status():
            raise OSError(errno.ENOENT, "")
        self._require(entry.path, self._policy.against_write(entry.path))
        remove = os.rmdir if flags & AT_REMOVEDIR else os.unlink
        remove(_as_typed(entry, path), dir_fd=entry.folder)
        self._call.succeed()

    def renameat2(self, old_folder: int, old_at: int, new_folder: int, new_at: int, flags: int, *_: int) -> None:
        old_path = self._path(old_folder, old_at)
        new_path = self._path(new_folder, new_at)
        old = self._caller.entry(old_path)
        new = self._caller.entry(new_path)
        self._require_move(old, new)
        if flags & RENAME_EXCHANGE:
            self._require_move(new, old)
        seccomp.rename(old.folder, _as_typed(old, old_path), new.folder, _as_typed(new, new_path), flags & 3)
        self._call.succeed()

    def _require_move(self, old: Entry, new: Entry) -> None:
        status = old.status()
        if status is None:
            raise OSError(errno.ENOENT, "")
        is_file = stat.S_ISREG(status.st_mode)
        for entry in (old, new):
            self._require(
                entry.path, (self._policy.against_write if is_file else self._policy.against_move)(entry.path)
            )
        if stat.S_ISLNK(status.st_mode):
            self._require_place_for_link(new)
        changes_zone = self._policy.zone_of(old.path) is not self._policy.zone_of(new.path)
        if stat.S_ISDIR(status.st_mode) and (changes_zone or self._policy.denied_edits != NOTHING):
            self._require_move_of_all_in(old, new)

    def _require_move_of_all_in(self, old: Entry, new: Entry) -> None:
        folders = [""]
        for folder in folders:
            for each in list(os.scandir(f"/proc/self/fd/{old.folder}/{old.name}{folder}")):
                below = f"{folder}/{each.name}"
                for path in (old.path + below, new.path + below):
                    self._require(path, self._policy.against_write(path))
                if each.is_symlink():
                    self._require_place_for_link(new._replace(path=new.path + below))
                elif each.is_dir():
                    folders.append(below)


def _as_typed(entry: Entry, path: str) -> str:
    """Return an entry's name with the slash that its path ends in, which says that it must be a folder."""
    return f"{entry.name}/" if path.endswith("/") else entry.name


def _give(call: seccomp.Call, path: str, flags: int, mode: int, folder: int | None = None) -> None:
    call.give(os.open(path, flags | os.O_NOCTTY, mode & 0o7777, dir_fd=folder), flags)
