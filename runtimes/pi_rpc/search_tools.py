"""The search tools that pi leaves off. Where its shell asks or is refused, the model has no other way to search."""

import os
from fnmatch import fnmatchcase

from acptree.protocol.json_files import read_object
from acptree.runtimes.pi_rpc.launch import PiConfig

SEARCH_TOOLS = ("grep", "find", "ls")


def search_tools(config: PiConfig, cwd: str) -> list[str]:
    """Return the search tools that the user's own choice of tools leaves room for."""
    if not {"--no-tools", "-nt", "--no-builtin-tools", "-nbt"}.isdisjoint(config.arguments):
        return []
    choices = [name for flag in ("--tools", "-t") for name in _names(config.argument(flag))]
    for folder in config.settings_folders(cwd):
        listed = read_object(os.path.join(folder, "settings.json")).get("defaultTools")
        if isinstance(listed, list):
            choices += map(str, listed or ["-*"])
    # A plain name makes the list the whole selection, where `+name` and `-name` only amend the default one.
    if not all(choice.startswith(("+", "-")) for choice in choices):
        return []
    excluded = [choice[1:] for choice in choices if choice.startswith("-")]
    excluded += [name for flag in ("--exclude-tools", "-xt") for name in _names(config.argument(flag))]
    return [name for name in SEARCH_TOOLS if not any(fnmatchcase(name, pattern) for pattern in excluded)]


def _names(argument: str | None) -> list[str]:
    return [name.strip() for name in (argument or "").split(",") if name.strip()]
