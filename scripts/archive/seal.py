"""Compiles a finished folder's Python files, and packs it. Usage: seal.py FOLDER ARCHIVE

The locked Python runs this, and not the one that runs the rest of the build: bytecode belongs to one version of Python,
and compressed bytes to one version of zlib. So it imports only the standard library. Nothing of the machine reaches the
archive: no time, owner, mode, path or order of files.
"""

import gzip
import io
import py_compile
import sys
import tarfile
import time
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

TIME = 1_577_836_800  # the start of 2020. A zip file cannot hold a time before 1980.
_PROGRAMS = (b"#!/bin/sh", b"\x7fELF", b"\xcf\xfa\xed\xfe")


def files(folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield each file below `folder` with its name in the archive, in sorted order."""
    named = ((path.relative_to(folder.parent).as_posix(), path) for path in folder.rglob("*") if path.is_file())
    yield from sorted(named)


def compile_all(folder: Path) -> None:
    """Compile to bytecode that is valid whatever times the files have, so that a read-only copy never compiles."""
    warnings.simplefilter("ignore", SyntaxWarning)
    for name, path in files(folder):
        if path.suffix == ".py":
            unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(str(path), dfile=name, doraise=True, invalidation_mode=unchecked)


def write_tar(folder: Path, archive: Path) -> None:
    with (
        archive.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, TIME) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        for name, path in files(folder):
            content = path.read_bytes()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            member.mtime = TIME
            member.mode = 0o755 if content.startswith(_PROGRAMS) else 0o644
            tar.addfile(member, io.BytesIO(content))


def write_zip(folder: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w") as file:
        for name, path in files(folder):
            member = zipfile.ZipInfo(name, time.gmtime(TIME)[:6])
            member.create_system = 0  # The default depends on the machine that builds.
            file.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED, 6)


if __name__ == "__main__":
    folder, archive = map(Path, sys.argv[1:])
    compile_all(folder)
    if archive.suffix == ".zip":
        write_zip(folder, archive)
    else:
        write_tar(folder, archive)
