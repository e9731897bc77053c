"""Reading JSON whose shape nobody promises: what has the wrong type counts as absent."""

import math
from typing import Any


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text(value: Any, *keys: str) -> str:
    found = dig(value, *keys)
    return found if isinstance(found, str) else ""


def items(value: Any, *keys: str) -> list[dict[str, Any]]:
    """The objects in a list."""
    found = dig(value, *keys)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def texts(value: Any, *keys: str) -> list[str]:
    found = dig(value, *keys)
    return [item for item in found if isinstance(item, str)] if isinstance(found, list) else []


def number(value: Any, *keys: str) -> float | None:
    """A finite number that is not negative. The account service writes some as strings."""
    found = dig(value, *keys)
    try:
        amount = float(found) if type(found) in (int, float, str) else math.nan
    except (ValueError, OverflowError):
        return None
    return amount if 0 <= amount < math.inf else None
