"""One archive, from its lock and the checkout. Nothing that is built is run, so any machine builds for any platform.

acptree/
  acptree, acptree-pi, …   the launchers
  install                  except on Windows
  NOTICES.txt
  runtime/                 Python, its libraries, and in site-packages acptree and its dependencies
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

from acptree.protocol.identity import NAME, VERSION
from scripts.archive import conda, launchers, lock, notices, runtime, seal, wheels
from scripts.archive.platforms import Platform, this_platform

MAX_BYTES = 40_000_000


def archive_name(platform: Platform) -> str:
    return f"{NAME}-{VERSION}-{platform.name}{platform.suffix}"


def build(platform: Platform, output: Path) -> Path:
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch, NAME)
        draft = Path(scratch, archive_name(platform))
        _lay_out(platform, top)
        subprocess.run([_own_python(Path(scratch, "builder")), "-I", "-B", seal.__file__, top, draft], check=True)
        size = draft.stat().st_size
        if size >= MAX_BYTES:
            raise SystemExit(f"{draft.name} would have {size:,} bytes, and must stay under {MAX_BYTES:,}.")
        return Path(shutil.move(draft, output / draft.name))


def _lay_out(platform: Platform, top: Path) -> None:
    locked = lock.read(platform)
    folder = top / launchers.RUNTIME
    packages = conda.fetch(locked.conda)
    runtime.copy_python(platform, packages, folder)
    wheels.install(platform, locked.wheels, folder / platform.site_packages)
    if platform.has_bubblewrap:
        runtime.copy_bubblewrap(packages, folder)
    used = runtime.copy_libraries(platform, packages, folder)
    if platform.system == "linux":
        runtime.clean_linux_binaries(platform, used, folder)
    launchers.write(platform, top)
    notices.write(used, folder / platform.site_packages, top / "NOTICES.txt")


def _own_python(folder: Path) -> Path:
    """Put the Python of this machine's archive into `folder`, and return its path."""
    platform = this_platform()
    packages = conda.fetch(lock.read(platform).conda)
    runtime.copy_python(platform, packages, folder)
    runtime.copy_libraries(platform, packages, folder)
    return folder / platform.python
