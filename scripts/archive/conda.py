"""Packages of conda-forge, unpacked in the cache.

They are never installed. That would write the folder's path into them, and needs a Mac to sign what it has changed.
"""

import asyncio
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import attrs
import rattler
from rattler.package_streaming import download_and_extract

from scripts.archive import project
from scripts.archive.lock import CHANNEL


@attrs.frozen
class Package:
    folder: Path
    name: str
    version: str
    licence: str
    build_folders: frozenset[str]  # where it was built, as its binaries still say


def fetch(locked: Mapping[str, str]) -> list[Package]:
    return [_read(asyncio.run(_unpacked(path, checksum))) for path, checksum in locked.items()]


async def _unpacked(path: str, checksum: str) -> Path:
    folder = project.CACHE / "conda" / checksum[:16]
    if not folder.exists():
        draft = folder.with_suffix(".part")
        shutil.rmtree(draft, ignore_errors=True)
        found, _ = await download_and_extract(rattler.Client(), f"{rattler.Channel(CHANNEL).base_url}{path}", draft)
        if found.hex() != checksum:
            raise SystemExit(f"{path} has the checksum {found.hex()}, and its lock expects {checksum}.")
        draft.rename(folder)
    return folder


def _read(folder: Path) -> Package:
    index = json.loads((folder / "info/index.json").read_bytes())
    files = json.loads((folder / "info/paths.json").read_bytes())["paths"]
    built_in = frozenset(file["prefix_placeholder"] for file in files if file.get("file_mode") == "binary")
    return Package(folder, index["name"], index["version"], index["license"], built_in)
