"""A path as pi reads it from a tool call. No I/O."""

import os
import re
from contextlib import suppress
from types import ModuleType

# How Git Bash, WSL and Cygwin spell a drive.
_SHELL_DRIVE = re.compile(r"/(?:mnt/|cygdrive/)?([A-Za-z])(?:/([^\\]*))?")


def placed(cwd: str, typed: str, system: ModuleType = os.path) -> str:
    """Return the absolute path, with any `..` left in it.

    `system` is the module with the platform's rules for paths.
    """
    windows = system.sep == "\\"
    drive = _SHELL_DRIVE.fullmatch(typed) if windows else None
    if drive:
        return f"{drive[1].upper()}:\\" + (drive[2] or "").replace("/", "\\")
    if typed.startswith("file://"):
        from urllib.request import url2pathname

        with suppress(OSError):
            typed = url2pathname("/" + re.split("[?#]", typed)[0].removeprefix("file://").partition("/")[2])
    if typed == "~" or typed.startswith(("~/", "~\\") if windows else "~/"):
        typed = system.expanduser("~") + typed[1:]
    path: str = system.join(cwd, typed)
    return path
