"""The two ways in which a check does not pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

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
    """Put a failure in this block down to the check `owner`. Any other check that runs into it is skipped."""
    try:
        yield
    except Failed as failure:
        failure.owner = failure.owner or owner
        raise


class Steps(Generic[T]):
    """The evidence of a scene, step by step. A step that goes wrong ends the scene, and those before it still count."""

    def __init__(self) -> None:
        self._done: dict[str, T] = {}
        self._ending: Failed | Skipped = Skipped("the agent did not get that far")

    def __setitem__(self, name: str, evidence: T) -> None:
        self._done[name] = evidence

    def __getitem__(self, name: str) -> T:
        if name not in self._done:
            raise self._ending
        return self._done[name]

    @contextmanager
    def until_one_fails(self) -> Iterator[None]:
        try:
            yield
        except (Failed, Skipped) as ending:
            self._ending = ending
