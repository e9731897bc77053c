"""Writing a file that is the user's, and not ours."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from acptree.state.files import flush_to_drive, write_private


def write_users_file(path: Path, data: bytes) -> None:
    """Write one of the user's files.

    An existing file is written in place, which keeps its links, owner, mode and attributes.
    """
    real = Path(os.path.realpath(path))
    if real.exists():
        _overwrite(real, data)
        return
    new = [each for each in (real, *real.parents) if not each.exists()]
    write_private(real, data, durable=True)
    # Under sudo, what is made in a user's folder must be theirs.
    if sys.platform != "win32" and os.geteuid() == 0:
        above = new[-1].parent.stat()
        for each in new:
            with suppress(OSError):
                os.chown(each, above.st_uid, above.st_gid)


def _overwrite(path: Path, data: bytes) -> None:
    """Write over a file in place.

    That takes more than one step, so a copy stands beside the file until it is whole again.
    """
    copy = path.with_name(f"{path.name}.before-acptree")
    with open(path, "r+b", buffering=0) as file:

        def put(content: bytes) -> None:
            file.seek(0)
            while content:
                content = content[file.write(content) :]
            file.truncate()
            flush_to_drive(file.fileno())

        before = file.readall()
        write_private(copy, before, durable=True)
        try:
            put(data)
        except OSError:
            put(before)
            copy.unlink()
            raise
    copy.unlink()
