"""Sweeps the trees of an acptree whose adapter and keepers were all killed."""

import os
import signal
import time
from contextlib import suppress

from acptree.supervision.process import keeper
from acptree.supervision.process.local import local_system
from acptree.supervision.process.record import NOTES, TREE, Record, recorded, remove_record
from acptree.supervision.process.spawn import records_folder
from acptree.supervision.process.sweep import sweep
from acptree.supervision.process.system import Process, Table

# A record that we cannot use may be in use by another version, or on another machine that shares the folder.
FOREIGN_SECONDS = 30 * 86400


def sweep_abandoned() -> None:
    """Sweep the abandoned trees, and block until they are gone. If there are none, only read the records."""
    system = local_system()
    abandoned = []
    owners = {os.getpid()}
    for path in recorded(records_folder()):
        record = Record.load(path, system)
        if record is None:
            _remove_if_old(path)
            continue
        living = {owner[0] for owner in (record.adapter, record.keeper) if system.is_alive(owner)}
        if living:
            owners |= living
            if record.adapter[0] not in living:
                with suppress(OSError):
                    os.kill(record.keeper[0], signal.SIGCONT)  # If the keeper is frozen, nobody else will wake it.
        else:
            abandoned.append(record)
    if not abandoned:
        return
    for record in abandoned:
        record.members.other_owners = frozenset(owners)
    # A tree that we are part of is left to an acptree that can end the whole of it.
    table = system.table()
    abandoned = [each for each in abandoned if all(found.pid != os.getpid() for found in each.members.find(table))]

    def find(table: Table) -> list[Process]:
        return [process for record in abandoned for process in record.find(table)]

    sweep(system, find, kill_at=time.monotonic() + keeper.KILL_AFTER - keeper.TERMINATE_AFTER)
    for record in abandoned:
        record.remove()


def _remove_if_old(path: str) -> None:
    with suppress(OSError):
        file = path + (TREE if os.path.exists(path + TREE) else NOTES)
        if time.time() - os.stat(file).st_mtime > FOREIGN_SECONDS:
            remove_record(path)
