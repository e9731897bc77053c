"""What the command line and the variables say about ZCode."""

from typing import NamedTuple

from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.interface.guards import Asks, Cost, Guards
from acptree.runtimes.interface.permission_modes import Mode
from acptree.runtimes.zcode.install.locate import Install, NativeRuntime, find_install
from acptree.supervision.process.exempt import EXEMPT

# The picker's group for a selected model that has gone.
GONE_MODELS = "Unavailable"

GUARDS = Guards(Asks.ITS_CHOICE, Cost.NEVER)


class ZCodeConfig(NamedTuple):
    """The settings of ZCode.

    `entry` and `node` are the values of --native-entry and --node; `arguments` are added to the engine's.
    """

    machine: Machine
    entry: str | None = None
    node: str | None = None
    native_mode: Mode | None = None  # as ZCODE_NATIVE_MODE has it
    memory: bool = False
    arguments: tuple[str, ...] = ()
    keep: frozenset[str] = EXEMPT

    def locate(self) -> tuple[Install, NativeRuntime, dict[str, str]]:
        """Return the engine, its runtime and its environment, as the files are now. It may run `node --version`."""
        install = find_install(self.machine, self.entry)
        runtime = install.checked(install.runtime(self.node))
        return install, runtime, install.environment(runtime)
