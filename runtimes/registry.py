"""The engines. Each name is a folder here, whose `spec.py` has a `SPEC`."""

from importlib import import_module

from acptree.runtimes.interface.spec import EngineSpec, Finder

ENGINES = (
    "pi",
    "atomic",
    "zcode",
    "claude",
    "codex",
    "opencode",
    "acp",
)


def spec_of(name: str) -> EngineSpec:
    spec: EngineSpec = import_module(f"acptree.runtimes.{name}.spec").SPEC
    return spec


def finders() -> dict[str, Finder]:
    """Return the finders of the engines that have an install to find, by name."""
    found = {name: spec_of(name).finder for name in ENGINES}
    return {name: finder for name, finder in found.items() if finder}
