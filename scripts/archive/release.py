"""What is published beside the archives: their checksums, and the entry for the ACP registry."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import jsonschema

from acptree.protocol.identity import NAME, VERSION
from scripts.archive.build import archive_name
from scripts.archive.platforms import PLATFORMS, Platform

ICON = Path(__file__).with_name("icon.svg")
# An entry has one command line, and pi is the engine that anyone can install.
ENGINE = "pi"
DESCRIPTION = "The pi coding agent under supervision: no process is left running, and any turn can be undone"


def checksums(output: Path) -> dict[Platform, str]:
    """Return the checksum of each archive of this version in `output`, whichever machine built it."""
    paths = {platform: output / archive_name(platform) for platform in PLATFORMS.values()}
    return {each: hashlib.sha256(path.read_bytes()).hexdigest() for each, path in paths.items() if path.exists()}


def write_checksums(output: Path) -> None:
    lines = (f"{checksum}  {archive_name(platform)}\n" for platform, checksum in checksums(output).items())
    (output / "SHA256SUMS").write_text("".join(lines), newline="\n")


def write_registry_entry(output: Path, download_url: str, license_url: str, schema: Path | None) -> Path:
    """Write the entry, and return the folder to copy into the registry. Raises jsonschema's ValidationError."""
    targets = {
        platform.name: {
            "archive": f"{download_url.rstrip('/')}/{archive_name(platform)}",
            "sha256": checksum,
            "cmd": f"./{NAME}/{NAME}.exe" if platform.windows else f"./{NAME}/{NAME}",
            "args": [ENGINE],
        }
        for platform, checksum in checksums(output).items()
    }
    entry: dict[str, Any] = {"id": NAME, "name": NAME, "version": VERSION, "description": DESCRIPTION}
    entry |= {"license_url": license_url, "distribution": {"binary": targets}}
    if schema:
        jsonschema.validate(entry, json.loads(schema.read_bytes()))
    folder = output / "registry" / NAME
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "agent.json").write_text(json.dumps(entry, indent=2) + "\n", newline="\n")
    shutil.copyfile(ICON, folder / ICON.name)
    return folder
