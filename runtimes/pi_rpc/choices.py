"""The model and thinking level that a stored thread has chosen, which the engine's arguments would override. No I/O."""

from collections.abc import Iterable

from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.pi_rpc.launch import PiConfig

MODEL = "model"
THINKING = "thought_level"

# What the line of an entry has if it can matter to `chosen`.
MARKS = (b'"model_change"', b'"thinking_level_change"')


def are_overridden(config: PiConfig) -> bool:
    """Return whether the user's arguments outrank what a stored thread has."""
    return any(config.argument(flag) for flag in ("--model", "--provider", "--thinking"))


def chosen(branch: Iterable[Json]) -> dict[str, str]:
    """Return the options that were changed on a branch. Its first model and level are only those that it began with."""
    values: dict[str, list[str]] = {MODEL: [], THINKING: []}
    for entry in branch:
        match entry:
            case {"type": "model_change", "provider": str(provider), "modelId": str(model)}:
                values[MODEL].append(f"{provider}/{model}")
            case {"type": "thinking_level_change", "thinkingLevel": str(level)}:
                values[THINKING].append(level)
    return {option: each[-1] for option, each in values.items() if len(set(each)) > 1}
