"""The command line of `scripts/package`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from jsonschema import ValidationError
from rattler.exceptions import SolverError

from scripts.archive import lock, project, release
from scripts.archive.build import build
from scripts.archive.platforms import PLATFORMS, Platform, this_platform

DESCRIPTION = "Builds archives of acptree that need no Python, and writes their checksums."


def address(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.netloc or len(text.split()) > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not an http or https address")
    return text


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("scripts/package", description=DESCRIPTION, allow_abbrev=False)
    names = f"{', '.join(PLATFORMS)}; all; or none, to use the archives that are there (default: this machine's)"
    parser.add_argument("platforms", nargs="*", metavar="PLATFORM", help=names)
    parser.add_argument("--output", type=Path, default=project.ROOT / "dist", metavar="DIR", help="(default: dist)")
    parser.add_argument("--lock", action="store_true", help="choose the newest Python and wheels, and build nothing")
    group = parser.add_argument_group("the entry for the ACP registry, which is written if both addresses are given")
    group.add_argument("--download-url", type=address, metavar="URL", help="the folder in which the archives will be")
    group.add_argument("--license-url", type=address, metavar="URL", help="acptree's licence")
    group.add_argument("--schema", type=Path, metavar="FILE", help="the registry's agent.schema.json, to check it with")
    return parser


def chosen(parser: argparse.ArgumentParser, names: list[str], *, locking: bool) -> list[Platform]:
    if names == ["none"]:
        return []
    if names == ["all"]:
        return [platform for platform in PLATFORMS.values() if locking or lock.path_of(platform).exists()]
    for name in names or [this_platform().name]:
        if name not in PLATFORMS:
            parser.error(f"{name!r} is not one of {', '.join(PLATFORMS)}.")
        if not (locking or lock.path_of(PLATFORMS[name]).exists()):
            parser.error(f"{name} has no lock. `scripts/package --lock {name}` makes one, if its parts exist.")
    return [PLATFORMS[name] for name in names] or [this_platform()]


def renew_locks(platforms: list[Platform]) -> int:
    status = 0
    for platform in platforms:
        try:
            lock.renew(platform)
            print(lock.path_of(platform), flush=True)
        except SolverError as error:
            print(f"{lock.CHANNEL} lacks a part for {platform.name}. {error}", file=sys.stderr)
            if len(platforms) == 1 or lock.path_of(platform).exists():
                status = 1
    return status


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    addresses = (options.download_url, options.license_url)
    if (any(addresses) or options.schema) and not all(addresses):
        parser.error("the registry's entry needs both --download-url and --license-url.")
    platforms = chosen(parser, options.platforms, locking=options.lock)
    if options.lock:
        # rattler's threads can crash a Python that ends just after a solve.
        os._exit(renew_locks(platforms))
    options.output.mkdir(parents=True, exist_ok=True)
    for platform in platforms:
        archive = build(platform, options.output)
        print(f"{archive}: {archive.stat().st_size / 1e6:.1f} MB", flush=True)
    if not release.checksums(options.output):
        parser.error(f"{options.output} has no archive of this version.")
    release.write_checksums(options.output)
    if all(addresses):
        print(release.write_registry_entry(options.output, *addresses, options.schema))
    return 0


try:
    sys.exit(main())
except ValidationError as error:
    sys.exit(f"The registry's schema refuses the entry at {error.json_path}: {error.message}")
except (OSError, subprocess.CalledProcessError) as error:
    sys.exit(f"scripts/package: {error}")
