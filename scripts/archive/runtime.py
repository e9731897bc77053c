"""A Python that runs from any folder, with only the parts that acptree can use."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from scripts.archive import elf
from scripts.archive.conda import Package
from scripts.archive.platforms import Platform

_UNUSED = shutil.ignore_patterns(
    *("__pycache__", "site-packages", "config-3.*", "ensurepip", "venv", "pydoc_data", "_pyrepl", "*.orig"),
    *("idlelib", "tkinter", "_tkinter*", "turtle*", "curses", "_curses*", "readline*"),
    *("test", "_test*", "_ctypes_test*", "xx*", "_xx*", "instrumented", "*.pdb", "*.lib", "*.ico"),
    *("dbm", "wsgiref", "xmlrpc", "_pydecimal.py", "_pydatetime.py", "_sysconfigdata_*conda*"),
    "_wmi*",  # Without it `platform` asks Windows itself, and not a service that can be slow to answer.
)
# Where a package has its shared libraries, and the C string by which a binary asks for one.
_LIBRARIES = {
    "linux": (["lib/*.so.*"], "{}\0"),
    "darwin": (["lib/*.dylib"], "@rpath/{}\0"),
    "windows": (["*.dll", "Library/bin/*.dll"], "{}\0"),
}
_BUBBLEWRAP = "bin/bwrap"


def copy_python(platform: Platform, packages: Sequence[Package], runtime: Path) -> None:
    [source] = (package.folder for package in packages if package.name == "python")
    for part in {platform.standard_library, platform.extensions}:
        shutil.copytree(source / part, runtime / part, ignore=_UNUSED, dirs_exist_ok=True)
    (runtime / platform.python).parent.mkdir(exist_ok=True)
    shutil.copy(source / platform.python, runtime / platform.python)
    _fix_search_path(platform, runtime)


def copy_bubblewrap(packages: Sequence[Package], runtime: Path) -> None:
    """Put it beside Python, where the sandbox looks first."""
    [source] = (package.folder for package in packages if package.name == "bubblewrap")
    shutil.copy(source / _BUBBLEWRAP, runtime / _BUBBLEWRAP)


def _fix_search_path(platform: Platform, runtime: Path) -> None:
    """Write the file that makes Python ignore PYTHONPATH and PYTHONHOME, whoever starts it and with whatever flags.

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
    return [runtime / platform.python, *runtime.glob(_BUBBLEWRAP), *sorted(libraries)]


def copy_libraries(platform: Platform, packages: Sequence[Package], runtime: Path) -> list[Package]:
    """Add the shared libraries that the runtime's binaries need, and return the packages that it now has parts of."""
    patterns, mention = _LIBRARIES[platform.system]
    offered = {
        mention.format(path.name).lower().encode(): (path, package)
        for package in packages
        for pattern in patterns
        for path in sorted(package.folder.glob(pattern))
        if not path.name.startswith("libpython")  # Outside Windows, Python is linked statically.
    }
    used = {package for package in packages if package.name in ("python", "bubblewrap")}
    unread = binaries(platform, runtime)
    while unread:
        binary = unread.pop()
        content = binary.read_bytes().lower()
        # A library mentions its own name too, which may be another link to the same file.
        for name in [name for name, (path, _) in offered.items() if name in content and not path.samefile(binary)]:
            path, package = offered.pop(name)
            shutil.copy(path, runtime / ("" if platform.windows else "lib") / path.name)
            used.add(package)
            unread.append(path)
    return [package for package in packages if package in used]


def clean_linux_binaries(platform: Platform, packages: Sequence[Package], runtime: Path) -> None:
    """Strip the binaries for Linux, and take the folders in which they were built out of them.

    Those of macOS and Windows have nothing to strip, and a change would break their signatures.
    """
    for path in binaries(platform, runtime):
        content = elf.stripped(path.read_bytes())
        # OpenSSL looks for certificates, settings and modules where it was built, in a home folder that someone may
        # own. Nothing can lie below /dev/null, and with none of its own it is given the system's certificates.
        for folder in (folder.encode() for package in packages for folder in package.build_folders):
            content = content.replace(folder, b"/dev/null".ljust(len(folder), b"/"))
        path.write_bytes(content)
