"""How Atomic is found and started. Standard library only."""

from typing import NamedTuple

from acptree.runtimes.pi import launch
from acptree.runtimes.programs import Package

ATOMIC = Package("atomic", "Atomic", "@bastani/atomic", (20,), "ATOMIC_ACP_ATOMIC_COMMAND")

MANAGED_FLAGS = launch.MANAGED_FLAGS | {
    "--session-dir",
    "--session-store",
    "--session-prefix",
    "--import",
    "--storage",
    "--storage-file",
}


class Preferences(NamedTuple):
    """The settings that pi does not have."""

    wait_for_workflows: bool = True
    headless: bool = False
    notes_folder: str | None = None
