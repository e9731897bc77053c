"""Words of ours that the model is to read with the next prompt."""

from collections.abc import Callable
from typing import NamedTuple


class Remark(NamedTuple):
    text: str
    told: Callable[[], object]  # called once the engine may have seen it
