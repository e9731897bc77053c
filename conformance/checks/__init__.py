"""The checks, one file per area."""

import importlib

from acptree.conformance.check import Check

AREAS = (
    "wire",
    "initialize",
    "errors",
    "extensions",
    "auth",
    "sessions",
    "mcp",
    "listing",
    "closing",
    "history",
    "replay",
    "interrupted",
    "prompts",
    "state",
    "cancel",
    "tools",
    "permissions",
    "config",
    "gates",
    "services",
    "forms",
    "plans",
    "subagents",
    "background",
    "websocket",
    "faults",
    "processes",
    "footprint",
    "editors",
)


def all_checks() -> list[Check]:
    modules = (importlib.import_module(f"{__name__}.{area}") for area in AREAS)
    return [value for module in modules for value in vars(module).values() if isinstance(value, Check)]
