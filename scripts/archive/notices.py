"""NOTICES.txt: every part of an archive that others wrote, with its licence."""

import re
from collections.abc import Iterable, Iterator
from importlib.metadata import PathDistribution
from pathlib import Path

import attrs

from scripts.archive.conda import Package

_LICENCE_FILE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)
_RULE = "=" * 100


@attrs.frozen
class Notice:
    name: str
    version: str
    licence: str
    files: list[Path]

    @property
    def heading(self) -> str:
        return f"{self.name} {self.version} ({self.licence})"


def write(packages: Iterable[Package], site_packages: Path, path: Path) -> None:
    notices = sorted([*map(_of_conda, packages), *_of_wheels(site_packages)], key=lambda each: each.name.lower())
    lines = ["acptree is distributed with the following software.", "", *(f"  {each.heading}" for each in notices)]
    for notice in notices:
        texts = [file.read_text(encoding="utf-8", errors="replace").strip() for file in notice.files]
        lines += ["", _RULE, notice.heading, _RULE, "", "\n\n".join(texts) or "Its package has no text of the licence."]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")


def _texts(folder: Path, pattern: str) -> list[Path]:
    files = (path for path in folder.glob(pattern) if path.is_file() and path.suffix.lower() not in (".rtf", ".docx"))
    return sorted((path for path in files if _LICENCE_FILE.search(str(path.relative_to(folder)))), key=Path.as_posix)


def _of_conda(package: Package) -> Notice:
    return Notice(package.name, package.version, package.licence, _texts(package.folder / "info", "licenses/**/*"))


def _of_wheels(site_packages: Path) -> Iterator[Notice]:
    for folder in site_packages.glob("*.dist-info"):
        about = PathDistribution(folder).metadata
        classified = [line.rpartition(" :: ")[2] for line in about.get_all("Classifier", []) if "License ::" in line]
        # The oldest of the three fields can hold the whole text.
        names = [*about.get_all("License-Expression", []), *classified, *about.get_all("License", []), "see below"]
        yield Notice(about["Name"], about["Version"], names[0].partition("\n")[0], _texts(folder, "**/*"))
