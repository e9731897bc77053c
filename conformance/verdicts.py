"""The two ways in which a check does not pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from acptree.conformance.client.recording import Line

T = TypeVar("T")


class Failed(Exception):
    """The agent broke a rule. `lines` show it."""

    def __init__(self, detail: str, *lines: Line | None) -> None:
        super().__init__(detail)
        self.lines = [line for line in lines if line]
        self.owner: str | None = None


class Skipped(Exception):
    """The rule could not be exercised, for the reason given."""


def expect(holds: object, otherwise: str, *lines: Line | None) -> None:
    if not holds:
        raise Failed(otherwise, *lines)


def need(condition: T | None, otherwise: str) -> T:
    if not condition:
        raise Skipped(otherwise)
    return condition


@contextmanager
def blame(owner: str) -> Iterator[None]:
    """A failure in this block belongs to the check `owner`. Any other that runs into it is skipped, not failed."""
    try:
        yield
    except Failed as failure:
        failure.owner = failure.owner or owner
        raise
