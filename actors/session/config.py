"""What every session of one engine shares."""

import math
import os
from collections.abc import Callable, Mapping

import attrs

from acptree.actors.prestart import Prestart
from acptree.project.rules.rule import Rule
from acptree.protocol.jsonrpc.framing import Json
from acptree.runtimes.interface.delegation import Delegation
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.interface.runtime import Runtime, Spawn
from acptree.runtimes.interface.session import Session as EngineSession
from acptree.state.guards import GivenGuards
from acptree.supervision.policy import Limits
from acptree.supervision.process.spawn import Launch


@attrs.frozen
class SessionConfig:
    """The settings that an entry gives its threads. Times are in seconds."""

    silence_limit: float = 600
    idle_timeout: float = math.inf
    sleep_after: float = math.inf
    waits_for_exit: bool = False  # whether a stop waits for the engine's exit hooks, until it is interrupted
    steer: bool = False
    editor_files: bool = False
    checkpoints: bool = False
    grace: float = math.inf  # how long a thread outlives its last subscriber
    durable: bool = False  # only the time in which it is idle counts towards `grace`
    question_limit: float = math.inf
    delegated: bool = False  # the thread that has called it applies the rules, and lists the jobs
    permission: Mode | None = None  # as `--permission` has it, for an engine that takes that flag
    allow: tuple[Rule, ...] = ()
    deny: tuple[Rule, ...] = ()
    sandbox: bool = False
    until: str | None = None  # the check that must pass before a turn ends
    max_turns: int = 10
    limits: Limits = attrs.Factory(Limits)
    notify: Launch | None = attrs.field(default=None, repr=False)
    env: Mapping[str, str] = attrs.field(default=os.environ, repr=False)  # in a host, that of the thread's entry
    earlier_guards: GivenGuards = attrs.Factory(GivenGuards)  # those with which a stored thread was left
    entry_guards: tuple[tuple[str, str], ...] = ()  # those that the entry itself was given
    given_guards: GivenGuards = attrs.Factory(GivenGuards)  # what holds of both
    # Reads the settings for a thread in one folder, with that project's table. Raises a Failure.
    by_folder: "Callable[[str | None, GivenGuards], SessionConfig] | None" = attrs.field(
        default=None, repr=False, eq=False
    )

    def continuing(self, earlier: GivenGuards) -> "SessionConfig":
        """Return settings whose `in_folder` takes up a stored thread's guards.

        Between editors the entry alone decides, since its user edits that to change the guards of all its threads.
        """
        is_taken_up = earlier.is_of_a_run or self.given_guards.is_of_a_run
        return attrs.evolve(self, earlier_guards=earlier) if is_taken_up else self

    def in_folder(self, folder: str | None) -> "SessionConfig":
        """Return the settings of a thread that opens in this folder now. Raises a Failure if they cannot hold."""
        if self.by_folder is None or (folder is None and not self.earlier_guards.texts):
            return self
        config = self.by_folder(folder, self.earlier_guards)
        return attrs.evolve(config, waits_for_exit=self.waits_for_exit, by_folder=self.by_folder)

    def guards(self) -> Json:
        """Return the guards that narrow what a thread may do, by the key of each."""
        limits = self.limits
        return {
            "permission": self.permission and self.permission.value,
            "deny": list(map(str, self.deny)),
            "sandbox": self.sandbox,
            "max-memory": limits.memory,
            "max-processes": limits.processes,
            "max-time": limits.seconds,
            "max-cost": limits.cost,
            "until": self.until,
        }


def durable(config: SessionConfig) -> SessionConfig:
    """The settings for threads that work on without an editor. Nobody may come to answer, so a question waits a day."""
    return attrs.evolve(config, durable=True, question_limit=86400)


@attrs.frozen
class SessionContext:
    runtime: Runtime
    config: SessionConfig
    prestart: Prestart
    spawn: Spawn
    delegation: Callable[[EngineSession], Delegation] | None = None  # None where a session can have no delegates
    folder: str | None = None  # for which `config` was read, if it is one thread's
