"""A thread's folder, and the `binding.json` that ties it to a workspace. The format is shared with zcode-acp."""

import json
import os
import re
import shutil
import stat
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import frozen

from acptree.protocol.events import ThreadInfo
from acptree.protocol.jsonrpc.errors import Failure, invalid_params, unknown_thread
from acptree.protocol.jsonrpc.framing import Json
from acptree.protocol.structure import lenient, named
from acptree.protocol.text import is_path
from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.pages import Listed, listed
from acptree.runtimes.interface.workspace import Workspace, require_folder, same_folder
from acptree.runtimes.zcode.install.json_files import BadFile, read_object
from acptree.runtimes.zcode.records import Selection
from acptree.state import writes
from acptree.state.claims import Claim
from acptree.state.files import make_private_folder, matching, passing_over_unreadable, write_private

FILE = "binding.json"
DATABASE = "db.sqlite"
# Far below what would make the file too large to read.
LONGEST_NAME = 1000

# No other id is ever passed to the engine, which keeps Desktop's own tasks out of reach.
_ID = re.compile(r"bb-native-[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_ADVICE = "Nothing was changed. Restore the file, or delete the thread."


def threads_folder(machine: Machine) -> Path:
    return Path(machine.expand(machine.setting("ZCODE_ACP_STATE_DIR") or "~/.zcode-bridge/native-acp"))


@frozen
class Kept:
    """What a binding may hold beside the fields that `_read` insists on."""

    # Whether the engine may ever have been sent input. Only a plain `false` says no.
    attempted: bool = named("inputSubmitted", default=True)
    title: str = ""
    by_user: bool = named("named", default=False)
    mode: str = named("preferences.mode", default="")
    model: Selection | None = named("preferences.model", default=None)

    @property
    def name(self) -> str:
        """Return the title that the user gave, if any, which outranks the engine's."""
        return self.title if self.by_user else ""


class Binding:
    """A claimed thread. `saved` is the file's content, keys that we do not know included."""

    def __init__(self, folder: Path, saved: Json, claim: Claim) -> None:
        self.id = folder.name
        self.folder = folder
        self.saved = saved
        self._claim = claim

    @staticmethod
    def create(threads: Path, cwd: str) -> "Binding":
        folder = threads / f"bb-native-{uuid.uuid4()}"
        make_private_folder(folder)
        try:
            _restrict(folder)
            binding = Binding(folder, {}, Claim("zcode", folder, folder.name))
            binding._write(version=1, id=folder.name, cwd=os.path.realpath(cwd), ready=False, inputSubmitted=False)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return binding

    @staticmethod
    def open(threads: Path, thread_id: str, workspace: Workspace | None) -> "Binding":
        """Claim a stored thread. If it cannot be used, nothing on disk has changed."""
        if not _ID.fullmatch(thread_id):
            raise unknown_thread(thread_id, "Ids begin with bb-native-. ZCode Desktop's tasks cannot be opened here.")
        folder = threads / thread_id
        require_folder(thread_id, _read(folder)["cwd"], workspace)
        _restrict(folder)
        claim = Claim("zcode", folder, thread_id)
        try:
            # Again, as its last owner may have written since.
            return Binding(folder, _read(folder), claim)
        except (Failure, OSError):
            claim.release()
            raise

    @property
    def kept(self) -> Kept:
        return lenient(Kept, self.saved)

    async def rename(self, title: str) -> None:
        """Store a new title.

        The engine is not told: its database is this thread's alone, and nothing else shows the title in it.
        """
        if len(title) > LONGEST_NAME:
            raise invalid_params(f"A thread's name can have {LONGEST_NAME:,} characters at most.")
        await self.save(title=title, named=True)

    async def save(self, **changes: Any) -> None:
        """Put the changes on disk, all or none, before returning."""
        await writes.now(self.id, lambda: self._write(**changes))

    def save_soon(self, **changes: Any) -> None:
        writes.soon(self.id, lambda: self._write(**changes))

    def _write(self, **changes: Any) -> None:
        saved = {**self.saved, **changes}
        if saved != self.saved:
            write_private(self.folder / FILE, json.dumps(saved, separators=(",", ":")).encode() + b"\n", durable=True)
            self.saved = saved

    def release(self) -> None:
        """Give up the claim. A thread whose creation failed leaves nothing behind."""
        self._claim.release()
        writes.soon(self.id, self._remove_if_unready)

    def _remove_if_unready(self) -> None:
        if not self.saved["ready"]:
            shutil.rmtree(self.folder, ignore_errors=True)


def stored_threads(threads: Path, cwd: str | None) -> list[Listed]:
    """Return the threads that were ever prompted. A damaged one is left out, and explains itself if opened."""
    found = []
    for folder in matching(threads, "bb-native-*"):
        with suppress(Failure), passing_over_unreadable():
            saved = _read(folder)
            here = cwd is None or same_folder(saved["cwd"], cwd)
            if not (here and _ID.fullmatch(folder.name)):
                continue
            kept = lenient(Kept, saved)
            if kept.attempted:
                files = (folder / name for name in (FILE, DATABASE, f"{DATABASE}-wal"))
                updated = max(file.stat().st_mtime for file in files if file.exists())
                found.append(listed(ThreadInfo(folder.name, saved["cwd"], kept.title or None, updated)))
    return found


def delete_thread(threads: Path, thread_id: str) -> None:
    folder = threads / thread_id
    if _ID.fullmatch(thread_id) and os.path.lexists(folder):
        _require_real_folder(folder)
        # Once the binding is gone nobody can open the thread. Windows cannot remove the lock while we hold it.
        with Claim("zcode", folder, thread_id):
            (folder / FILE).unlink(missing_ok=True)
        shutil.rmtree(folder)


def _read(folder: Path) -> Json:
    path = str(folder / FILE)
    saved = read_object(path, 1 << 20, _ADVICE)
    if saved is None and not folder.exists():
        raise unknown_thread(folder.name)
    _require_real_folder(folder)
    match saved:
        case None:
            problem = "is missing"
        case {"version": int(version)} if version > 1:
            raise BadFile(path, f"has version {version}, and this acptree reads version 1", "Update acptree.")
        case {"version": 1, "id": folder.name, "cwd": str(cwd), "ready": bool(ready)} if is_path(cwd):
            if ready:
                return saved
            problem = "is of a thread whose creation never finished"
        case _:
            problem = "is damaged: its version, id, cwd or ready is missing or wrong"
    raise BadFile(path, problem, _ADVICE)


def _require_real_folder(folder: Path) -> None:
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_REPARSE_POINT:
        raise BadFile(str(folder), "is a link or a file", "A thread's folder must be a real folder.")


def _restrict(folder: Path) -> None:
    """Let only the owner in. The engine's database and logs take their protection from this."""
    if sys.platform == "win32":
        import ctypes

        security = ctypes.WinDLL("advapi32", use_last_error=True)
        descriptor = ctypes.c_void_p()
        owner_only = "D:P(A;OICI;FA;;;OW)"  # not inherited from above; full control for the owner, handed down
        try:
            if not (
                security.ConvertStringSecurityDescriptorToSecurityDescriptorW(
                    owner_only, 1, ctypes.byref(descriptor), None
                )
                and security.SetFileSecurityW(str(folder), 4, descriptor)  # DACL_SECURITY_INFORMATION
            ):
                raise ctypes.WinError(ctypes.get_last_error())
        finally:
            ctypes.windll.kernel32.LocalFree(descriptor)
    else:
        folder.chmod(0o700)
