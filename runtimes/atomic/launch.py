"""How Atomic is found and started. Standard library only."""

import os
from typing import NamedTuple

from acptree.runtimes.discovery.node import Machine
from acptree.runtimes.discovery.npm import Package
from acptree.runtimes.pi_rpc import launch

ATOMIC = Package("atomic", "Atomic", "@bastani/atomic", (20,), "ACPTREE_ATOMIC_COMMAND")
EXTENSION = os.path.join(os.path.dirname(__file__), "extension.mjs")

MANAGED_FLAGS = launch.MANAGED_FLAGS | {
    "--session-dir",
    "--session-store",
    "--session-prefix",
    "--import",
    "--storage",
    "--storage-file",
}


class AtomicConfig(NamedTuple):
    """The settings that pi does not have."""

    wait_for_workflows: bool = True
    headless: bool = False
    notes_folder: str | None = None


def cluster_folders(machine: Machine) -> frozenset[str]:
    """Return where Atomic keeps its Postgres.

    Whichever process needs it first starts it, and all others then share it.
    """
    folders = {os.path.join(machine.home, ".atomic", "postgres")}
    if machine.platform == "linux" and os.getuid() == 0:
        folders.add("/var/lib/atomic-postgres")
    return frozenset(folders)
