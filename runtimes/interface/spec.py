"""All that the command line knows of an engine.

An engine's process is started before Trio and attrs are imported, so that its start-up overlaps our own. So this file,
each `spec.py`, and whatever they import at the top use the standard library alone.
"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.guards import Guards
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.settings import OneOf, Options, SettingsParser

if TYPE_CHECKING:
    from acptree.runtimes.interface.runtime import Runtime
    from acptree.supervision.process.spawn import Launch

GUARD_FLAGS = "guards"  # their section of the help
MODES = OneOf(*(mode.value for mode in Mode))


def add_permission(parser: SettingsParser, help: str, default: Mode | None = None, **how: Any) -> None:
    """Add `--permission`, whose default is each engine's own."""
    value = default and default.value
    parser.setting(
        "permission", help, MODES, None, value, group=GUARD_FLAGS, variable="ACPTREE_PERMISSION", is_guard=True, **how
    )


class Invocation(NamedTuple):
    """One command line, parsed."""

    parser: SettingsParser  # reads variables, and reports a mistake
    options: Options
    rest: tuple[str, ...]  # the words after `--`
    keep: frozenset[str]  # the programs that a sweep spares
    own_command: tuple[str, ...]  # the command that runs this invocation again
    machine: Machine = Machine()  # in a host, the machine as the entry with this command line sees it


class Serving(NamedTuple):
    """A command line that asks for the engine to be served."""

    runtime: Callable[[], "Runtime"]  # imports the rest of the engine
    early: Callable[[], "Launch | None"] | None = None  # what to start ahead of time for a thread


class OtherCommand(NamedTuple):
    """A command line that asks for something else, such as a sign-in or a report.

    `run` returns the exit status, or else work for Trio that does. A signal cancels that work.
    """

    name: str
    run: Callable[[], int | Callable[[], Awaitable[int]]]


class Place(NamedTuple):
    """A pair of values for an engine's program and for its Node: their paths, or the settings that choose them."""

    program: str | None = None
    node: str | None = None


class Found(NamedTuple):
    """An engine's install. All but `place` is in words for the user."""

    place: Place
    why: str
    version: str | None
    runtime: str | None


class Finder(NamedTuple):
    """What `doctor` and `setup` need of an engine."""

    # Searches for whatever the Place leaves open. Raises the Failure that opening a thread would.
    find: Callable[[Machine, Place], Found]
    flags: Place
    variables: Place
    sign_in: str  # advice for a user who has not signed in
    gone_models: str | None = None  # the group in which the picker keeps a selected model that has gone


class KnownAgent(NamedTuple):
    """An ACP agent that we can make ask, however its command line is given."""

    command: str
    levers: Callable[[], Any]  # gives its `Levers`


class EngineSpec(NamedTuple):
    title: str
    summary: str  # its line in `acptree --help`
    description: str  # these three are for its own --help
    usage: str
    example: str
    add_flags: Callable[[SettingsParser], None]  # beside those that every engine has
    configure: Callable[[Invocation], Serving | OtherCommand]
    guards: Guards
    finder: Finder | None = None  # None if there is no install to find
    unused: tuple[str, ...] = ()  # the keys of those settings of every engine that do nothing for this one
    known_as: KnownAgent | None = None
    has_readable_threads: bool = False  # whether its runtime has `conversations`
    # Reports a mistake in the command line and returns the exit status, if the usual way will not do.
    refuse: Callable[[str], int] | None = None
