"""Puts acptree and the packages that it depends on into a runtime."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from scripts.archive import project
from scripts.archive.platforms import PYTHON, Platform

# What an installer adds, which names this machine's paths or the time.
_OF_THE_INSTALLER = ("bin", "Scripts", ".lock", "*.dist-info/RECORD", "*.dist-info/INSTALLER", "*.dist-info/REQUESTED")
_UNUSED = (
    *("**/tests", "**/_tests", "**/*.pyi", "**/*.c", "**/*.h"),
    # Rich depends on Pygments, and we have it highlight no language.
    *("pygments/lexers/[a-z]*.py", "pygments/lexers/_*_builtins.py", "pygments/formatters"),
    # pywin32, but for the files below
    *("adodbapi", "isapi", "[Pp]ythonwin", "win32com*", "pythoncom.py", "PyWin32.chm", "win32/*", "win32/lib/*"),
    "pywin32_system32/pythoncom*",
)
# What the MCP SDK uses of pywin32.
_USED = {"lib", "_win32sysloader.pyd", "win32api.pyd", "win32job.pyd"}
_USED |= {"pywin32_bootstrap.py", "pywintypes.py", "win32con.py", "winerror.py"}


def uv(platform: Platform, command: str, *arguments: str, lines: Iterable[str]) -> str:
    """Run `uv pip COMMAND` for a platform with `lines` as its input, and return its output."""
    target = [f"--python-platform={platform.wheels}", f"--python-version={PYTHON}", "--only-binary=:all:"]
    options = ["--quiet", f"--python={sys.executable}", f"--cache-dir={project.CACHE / 'uv'}", *target]
    env = {**os.environ, "MACOSX_DEPLOYMENT_TARGET": platform.oldest[1]} if platform.system == "darwin" else None
    line = [sys.executable, "-m", "uv", "pip", command, *options, *arguments]
    return subprocess.check_output(line, input="\n".join(lines), encoding="utf-8", env=env)


def install(platform: Platform, locked: Mapping[str, list[str]], folder: Path) -> None:
    lines = (" --hash=sha256:".join([pin, *checksums]) for pin, checksums in locked.items())
    options = ["--no-deps", "--require-hashes", "--link-mode=copy", f"--target={folder}", "--requirements=-"]
    uv(platform, "install", *options, lines=lines)
    for path in [path for pattern in (*_OF_THE_INSTALLER, *_UNUSED) for path in folder.glob(pattern)]:
        if path.name not in _USED:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    for name, source in project.PACKAGES.items():
        litter = shutil.ignore_patterns("__pycache__", ".*", "*~", "*.orig")
        shutil.copytree(project.ROOT / source, folder.joinpath(*name.split(".")), ignore=litter)
