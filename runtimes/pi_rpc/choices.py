"""The model and thinking level that a stored thread has chosen, which the engine's arguments would override. No I/O."""

from collections.abc import Iterable

from acptree.protocol.identity import NAME
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.pi_rpc.launch import PiConfig

MODEL = "model"
THINKING = "thought_level"

# What the line of an entry has if it can matter to `chosen`.
MARKS = (b'"model_change"', b'"thinking_level_change"', f'"{NAME}"'.encode())


def are_overridden(config: PiConfig) -> bool:
    """Return whether the user's arguments outrank what a stored thread has."""
    return any(config.argument(flag) for flag in ("--model", "--provider", "--thinking"))


def changes(entries: Iterable[Json]) -> dict[str, str]:
    """Return the options that these entries set, each with its last value."""
    found = {}
    for entry in entries:
        match entry:
            case {"type": "model_change", "provider": str(provider), "modelId": str(model)}:
                found[MODEL] = f"{provider}/{model}"
            case {"type": "thinking_level_change", "thinkingLevel": str(level)}:
                found[THINKING] = level
    return found


def chosen(branch: Iterable[Json]) -> dict[str, str]:
    """Return the options that were set on a branch. Its first model and level are only those that it began with."""
    values: dict[str, list[str]] = {MODEL: [], THINKING: []}
    for entry in branch:
        for option, value in changes([entry]).items():
            values[option].append(value)
        if entry.get("customType") == NAME and "data" in entry:
            # An undo has just stored both again, which is no choice unless it differs from what the branch had.
            for each in values.values():
                if len(each) > 1 and each[-1] == each[-2]:
                    each.pop()
    return {option: each[-1] for option, each in values.items() if len(each) > 1}
