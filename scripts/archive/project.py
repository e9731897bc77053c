"""What the build reads from the checkout, and where it keeps its downloads."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache/package"

_SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
DEPENDENCIES: list[str] = _SETTINGS["project"]["dependencies"]
COMMANDS: dict[str, str] = _SETTINGS["project"]["scripts"]  # "module:function", by name
PACKAGES: dict[str, str] = _SETTINGS["tool"]["setuptools"]["package-dir"]  # folders, by the name that is imported
