"""Which processes belong to one child's tree. Part of the keeper, and bound by its rule on imports.

A process is *tied* to the tree if it was seen in it before, if its session was begun by such a process, or if it
descends from one that is tied. Sessions matter where there is no subreaper: they survive being orphaned, `exec` and a
cleared environment. A daemon that has left its session is found by the tree's *marker* variable, which is weaker proof.

Ids are reused, so each is kept with a time at which it was surely ours. A process that started later is someone else.
"""

import os

from acptree.supervision.process.exempt import is_automated, is_exempt, starts_programs
from acptree.supervision.process.system import Process, System, Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

# A session's id is not reissued while it has a member. We take it that within this many milliseconds it is not freed,
# reissued, made a session again and abandoned by its new leader.
SESSION_SLACK = 2000
# For this many milliseconds, a new process may have yet to run the program that gets the marker.
SETTLED = 2000


class Members:
    def __init__(self, system: System, marker: str, keep: frozenset[str], project: str) -> None:
        self.system = system
        self.marker = marker
        self.keep = keep
        self.project = project
        self.known: dict[int, int] = {}
        # The program that was started, which is ended even if its name is spared.
        self.child = 0
        # When the marker first reached a program that starts others for the user, such as tmux.
        self.marker_shared: int | None = None
        # Whether a process has been handed to us as an orphan of this tree.
        self.adopted: Callable[[Process], bool] = lambda process: False
        # For a tree whose owners have died: the adapters and keepers that have not.
        self.other_owners: frozenset[int] | None = None
        self._strangers: frozenset[int] = frozenset()
        self._unmarked: set[tuple[int, int]] = set()

    def note(self, pid: int, seen: int) -> None:
        """Note that the id `pid` was in use by the tree at the time `seen`."""
        if pid > 1 and seen > self.known.get(pid, 0):
            if pid not in self.known:
                self._strangers = frozenset()  # Some of the strangers may be in the new process's session.
            self.known[pid] = seen

    def look(self) -> list[Process]:
        """Remember and return what is tied to the tree now. This is cheap, as it reads each stranger only once."""
        strangers = self._strangers & self.system.pids()
        table = self.system.table(without=strangers)
        tied = self._tied(table)
        self._strangers = strangers | (table.keys() - tied - {os.getpid()})
        return self._unsheltered(table, tied, set())

    def find(self, table: Table) -> list[Process]:
        """Return the members in `table`, zombies too, without the spared programs and what is below them."""
        tied = self._tied(table)
        marked = {pid for pid in table.keys() - tied if self._is_marked(table[pid])}
        return self._unsheltered(table, tied, marked - self._lineage(table))

    def _is_marked(self, process: Process) -> bool:
        """Look at a settled stranger only once. A member that keeps handing over would outrun a look at them all."""
        if process.identity in self._unmarked:
            return False
        is_settled = process.started < self.system.now() - SETTLED
        is_marked = self.system.is_marked(process.pid, self.marker)
        if is_settled and not is_marked:
            self._unmarked.add(process.identity)
        return is_marked

    def _lineage(self, table: Table) -> set[int]:
        """Return the ids of the tree's owner and of all above it.

        The editor among them is a spared program, but must not shelter our own tree.
        """
        found: set[int] = set()
        pid = os.getpid()
        while self.other_owners is None and pid not in found:
            found.add(pid)
            pid = table[pid].parent if pid in table else pid
        return found

    def _tied(self, table: Table) -> set[int]:
        now = self.system.now()
        known = {pid: seen for pid, seen in self.known.items() if pid not in table or table[pid].started <= seen}
        sessions = {
            process.session
            for process in table.values()
            if process.session in known and process.started <= known[process.session] + SESSION_SLACK
        }
        # A session that looks empty may only have been forking as the table was read.
        self.known = {pid: seen for pid, seen in known.items() if now <= seen + SESSION_SLACK}
        self.known.update((pid, now) for pid in known if pid in table or pid in sessions)
        direct = {pid for pid, each in table.items() if pid in known or each.session in sessions or self.adopted(each)}
        return _with_descendants(table, direct - self._lineage(table))

    def _unsheltered(self, table: Table, tied: set[int], marked: set[int]) -> list[Process]:
        carriers = _with_descendants(table, tied | marked)
        # A spared program that was running before shelters a child to which it has passed the marker.
        above = _with_ancestors(table, carriers) - self._lineage(table) - {self.child}
        shelters = {pid for pid in above if self._shelters(table[pid], tied=pid in tied)}
        for pid in shelters & carriers:
            if starts_programs(table[pid]):
                self.marker_shared = min(table[pid].started, self.marker_shared or table[pid].started)
        proven = {pid for pid in marked if self.marker_shared is None or table[pid].started < self.marker_shared}
        found = _with_descendants(table, tied | proven) - _with_descendants(table, shelters)
        self.known.update(dict.fromkeys(found, self.system.now()))
        return [table[pid] for pid in found]

    def _shelters(self, process: Process, *, tied: bool) -> bool:
        if process.zombie:
            return False
        if not tied and process.pid in (self.other_owners or ()):
            return True
        if not tied and self.system.opened_by_desktop(process):
            return not is_automated(self.system.arguments(process.pid))
        return is_exempt(process, self.system, self.keep, self.project)


def _with_descendants(table: Table, pids: "Iterable[int]") -> set[int]:
    below: dict[int, list[int]] = {}
    for process in table.values():
        below.setdefault(process.parent, []).append(process.pid)
    found = set()
    pending = list(pids)
    while pending:
        pid = pending.pop()
        found.add(pid)
        pending += below.pop(pid, ())
    return found


def _with_ancestors(table: Table, pids: "Iterable[int]") -> set[int]:
    found = set()
    for pid in pids:
        while pid in table and pid not in found:
            found.add(pid)
            pid = table[pid].parent
    return found
