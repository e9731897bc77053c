"""What every session of one engine shares."""

import math
from collections.abc import Callable

import attrs

from acptree.actors.prestart import Prestart
from acptree.runtimes.delegation import Delegation
from acptree.runtimes.interface import Host, Runtime, Spawn


@attrs.frozen
class SessionConfig:
    """Times are in seconds."""

    silence_limit: float = 600
    idle_timeout: float = math.inf
    steer: bool = False
    editor_files: bool = False
    checkpoints: bool = False
    grace: float = math.inf  # how long a thread outlives its last subscriber


@attrs.frozen
class SessionContext:
    runtime: Runtime
    config: SessionConfig
    prestart: Prestart
    spawn: Spawn
    delegation: Callable[[Host], Delegation] | None = None  # None where a session can have no delegates
