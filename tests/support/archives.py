"""The archives that `scripts/package` builds, each built once for a whole run of the tests."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from filelock import FileLock

from scripts.archive.build import archive_name
from scripts.archive.platforms import PLATFORMS, this_platform
from tests.support.lab import CACHE

HERE = this_platform().name


def package(*arguments, **options):
    """As `scripts/package`, whose first step has made the environment that these tests run in."""
    command = [sys.executable, "-m", "scripts.archive", *map(str, arguments)]
    return subprocess.run(command, **{"cwd": CACHE.parent, "capture_output": True, "text": True, **options})


def built(platform, tmp_path_factory):
    """TEST_ARCHIVES names a folder of archives to test instead, such as those that are about to be published."""
    folder = os.environ.get("TEST_ARCHIVES")
    if folder:
        return Path(folder, archive_name(PLATFORMS[platform])).resolve(strict=True)
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    archive = shared / "archives" / archive_name(PLATFORMS[platform])
    with FileLock(shared / "archives.lock"):
        if not archive.exists():
            done = package(platform, "--output", archive.parent)
            assert done.returncode == 0, done.stderr
    return archive


def unpacked(platform, tmp_path_factory):
    """The archive's folder, below one with a space in its name."""
    archive = built(platform, tmp_path_factory)
    folder = tmp_path_factory.mktemp("archive") / "my tools"
    if archive.suffix == ".zip":
        shutil.unpack_archive(archive, folder)
    else:
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
    return folder / "acptree"


def hostile_python(lab):
    """Variables that stop any Python which heeds them."""
    for module in ("sitecustomize", "trio", "json", "select", "acptree"):
        lab.write(lab.folder / f"their modules/{module}.py", "raise SystemExit('PYTHONPATH was heeded')")
    return {"PYTHONPATH": str(lab.folder / "their modules"), "PYTHONHOME": str(lab.folder / "their python")}
