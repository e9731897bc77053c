"""The engines. Each name is a folder here, whose `spec.py` has a `SPEC`."""

from importlib import import_module

from acptree.runtimes.interface.spec import EngineSpec, Finder

ENGINES = (
    "pi",
    "atomic",
    "zcode",
    "claude",
    "codex",
    "acp",
)


def spec_of(name: str) -> EngineSpec:
    spec: EngineSpec = import_module(f"acptree.runtimes.{name}.spec").SPEC
    return spec


def finders() -> dict[str, Finder]:
    """By name, for the engines that have an install to find."""
    return {name: finder for name in ENGINES if (finder := spec_of(name).finder)}
