"""A Python that runs from any folder, with only the parts that acptree can use."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from scripts.archive import elf
from scripts.archive.conda import Package
from scripts.archive.platforms import PYTHON, Platform

_UNUSED = shutil.ignore_patterns(
    *("__pycache__", "site-packages", "config-3.*", "ensurepip", "venv", "pydoc_data", "_pyrepl", "*.orig"),
    *("idlelib", "tkinter", "_tkinter*", "turtle*", "curses", "_curses*", "readline*"),
    *("test", "_test*", "_ctypes_test*", "xx*", "_xx*", "instrumented", "*.pdb", "*.lib", "*.ico"),
    "_sysconfigdata_*conda*",
)


def copy_python(platform: Platform, packages: Sequence[Package], runtime: Path) -> None:
    [source] = (package.folder for package in packages if package.name == "python")
    for part in {platform.standard_library, platform.extensions}:
        shutil.copytree(source / part, runtime / part, ignore=_UNUSED, dirs_exist_ok=True)
    (runtime / platform.python).parent.mkdir(exist_ok=True)
    shutil.copy(source / platform.python, runtime / platform.python)
    _fix_search_path(platform, runtime)


def _fix_search_path(platform: Platform, runtime: Path) -> None:
    """With this file beside it, Python ignores PYTHONPATH and PYTHONHOME, whoever starts it and with whatever flags.

    So the variables need not be hidden from it, and reach the agent's commands as they were.
    """
    python = runtime / platform.python
    folders = (platform.standard_library, platform.extensions, platform.site_packages)
    lines = [Path(os.path.relpath(runtime / folder, python.parent)).as_posix() for folder in folders]
    if platform.windows:
        lines.append("import site")  # pywin32 finds its parts through a .pth file.
    python.with_name(f"{python.name.removesuffix('.exe')}._pth").write_text("\n".join(lines) + "\n", newline="\n")


def binaries(platform: Platform, runtime: Path) -> list[Path]:
    libraries = (path for path in runtime.rglob("*") if {".so", ".dylib", ".dll", ".pyd"} & {*path.suffixes})
    return [runtime / platform.python, *sorted(libraries)]


def copy_libraries(platform: Platform, packages: Sequence[Package], runtime: Path) -> list[Package]:
    """Add the shared libraries that the runtime's binaries need, and return the packages that it now has parts of."""
    offered = {path.name.lower(): (path, package) for package in packages for path in _libraries(platform, package)}
    used = {package for package in packages if package.name == "python"}
    unread = binaries(platform, runtime)
    while unread:
        # ELF, Mach-O and PE all hold the name of each library that they need as a C string.
        content = unread.pop().read_bytes().lower()
        for name in [name for name in offered if f"{name}\0".encode() in content]:
            path, package = offered.pop(name)
            used.add(package)
            unread.append(Path(shutil.copy(path, runtime / ("" if platform.windows else "lib") / path.name)))
    return [package for package in packages if package in used]


def _libraries(platform: Platform, package: Package) -> Iterator[Path]:
    """Outside Windows a binary asks for a name with one number in it. Python itself is linked statically there."""
    patterns = {"linux": ["lib/*.so.*"], "darwin": ["lib/*.*.dylib"], "windows": ["*.dll", "Library/bin/*.dll"]}
    found = (path for pattern in patterns[platform.system] for path in sorted(package.folder.glob(pattern)))
    return (path for path in found if not path.name.startswith(f"libpython{PYTHON}"))


def clean_linux_binaries(platform: Platform, packages: Sequence[Package], runtime: Path) -> None:
    """Those of macOS and Windows have nothing to strip, and a change would break their signatures."""
    for path in binaries(platform, runtime):
        content = elf.stripped(path.read_bytes())
        # OpenSSL looks for certificates, settings and modules where it was built, in a home folder that someone may
        # own. Nothing can lie below /dev/null, and with none of its own it is given the system's certificates.
        for folder in (folder.encode() for package in packages for folder in package.build_folders):
            content = content.replace(folder, b"/dev/null".ljust(len(folder), b"/"))
        path.write_bytes(content)
