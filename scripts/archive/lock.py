"""The exact files that go into each platform's archive. They are named by checksum, and never by address."""

import asyncio
import json
import tomllib
from pathlib import Path

import attrs
import cattrs
import rattler

from scripts.archive import project, wheels
from scripts.archive.platforms import PYTHON, Platform

CHANNEL = "conda-forge"
# Python's package asks for these, and nothing that we keep of it uses them. Readline would also bring in the GPL.
_UNUSED = {
    "ca-certificates",
    "libgcc",
    "libgomp",
    "libpython",
    "ncurses",
    "readline",
    "tk",
    "tzdata",
    "ucrt",
    "vcomp14",
}
# Some builds of SQLite need ICU, which is a third of the size of all the rest.
_NO_ICU = "icu <0"


@attrs.frozen
class Lock:
    conda: dict[str, str]  # checksums, by path in the channel
    wheels: dict[str, list[str]]  # checksums, by "name==version"


def path_of(platform: Platform) -> Path:
    return Path(__file__).with_name("locks") / f"{platform.name}.json"


def read(platform: Platform) -> Lock:
    return cattrs.structure(json.loads(path_of(platform).read_bytes()), Lock)


def renew(platform: Platform) -> None:
    """Choose the newest of everything. Raises rattler's SolverError if the channel lacks a part."""
    lock = Lock(asyncio.run(_newest_conda(platform)), _newest_wheels(platform))
    path_of(platform).write_text(json.dumps(attrs.asdict(lock), indent=1, sort_keys=True) + "\n", newline="\n")


async def _newest_conda(platform: Platform) -> dict[str, str]:
    versions = [platform.oldest]
    if not platform.windows:
        versions.append(("__unix", "0"))
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in versions
    ]
    python = f"python {PYTHON}.* *_cp{PYTHON.replace('.', '')}"  # and not the free-threaded one
    wanted = [python, "bubblewrap"] if platform.has_bubblewrap else [python]
    places = [rattler.Platform(platform.conda), rattler.Platform("noarch")]
    records = await rattler.solve([CHANNEL], wanted, platforms=places, virtual_packages=system, constraints=[_NO_ICU])
    return {
        f"{record.subdir}/{record.file_name}": (record.sha256 or b"").hex()
        for record in records
        if record.name.normalized not in _UNUSED and not record.name.normalized.startswith(("ld_impl", "_"))
    }


def _newest_wheels(platform: Platform) -> dict[str, list[str]]:
    wanted = list(project.DEPENDENCIES)
    if platform.windows:
        wanted.append("distlib")  # It has the launcher for Windows.
    chosen = tomllib.loads(wheels.uv(platform, "compile", "--format=pylock.toml", "-", lines=wanted))
    return {
        f"{package['name']}=={package['version']}": sorted(wheel["hashes"]["sha256"] for wheel in package["wheels"])
        for package in chosen["packages"]
    }
