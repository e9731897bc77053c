"""Choosing checks by name, for `--only` and for a baseline."""

import difflib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from acptree.conformance.check import Check
from acptree.conformance.checks import all_checks
from acptree.conformance.reports.stored import read_report

Planned = tuple[Check, int]  # with the ACP version to judge it in


def select(names: Iterable[str] = ("*",)) -> list[Planned]:
    """Return the checks that any of the names fits. Raises ValueError for a name that fits none.

    A name is an id, an area, a level or a glob, and may end in @v1 or @v2.
    """
    everything = [(check, version) for check in all_checks() for version in check.levels]
    chosen: set[tuple[str, int]] = set()
    for name in names:
        fitting = {(check.id, version) for check, version in everything if _fits(name.lower(), check, version)}
        if not fitting:
            close = difflib.get_close_matches(name.lower(), [check.id for check, _ in everything], n=1)
            hint = f"Did you mean {close[0]}?" if close else "--list shows them all."
            raise ValueError(f"No check is named {name!r}. {hint}")
        chosen |= fitting
    return [(check, version) for check, version in everything if (check.id, version) in chosen]


def _fits(name: str, check: Check, version: int) -> bool:
    pattern, _, suffix = name.partition("@")
    names = (check.id, check.id.partition(".")[0], check.levels[version])
    return suffix in ("", f"v{version}") and any(fnmatchcase(one, pattern or "*") for one in names)


def read_baseline(path: Path) -> set[str]:
    """Read the known failures, each as `id@vN`, from an earlier .json report or a list of names with # comments."""
    if path.suffix.lower() == ".json":
        return {result.name for result in read_report(path).checks if result.failed}
    lines = (line.partition("#")[0].strip() for line in path.read_text(encoding="utf-8-sig").splitlines())
    return {f"{check.id}@v{version}" for check, version in select(filter(None, lines))}
