"""Finding a tree's members among other processes. The table is made up, and nothing here sends a signal."""

import os

from acptree.supervision.process.members import SETTLED, Members
from acptree.supervision.process.system import Process, System

NOW = 100 * SETTLED
OLD = 5_000_001
NEW = 5_000_002


class Asked(System):
    def __init__(self):
        self.asked = []

    def now(self):
        return NOW

    def is_marked(self, pid, marker):
        self.asked.append(pid)
        return False


def test_only_a_new_stranger_is_looked_at_again():
    system = Asked()
    table = {pid: Process(pid, 1, pid, pid, started, "other", False) for pid, started in ((OLD, 1), (NEW, NOW))}
    members = Members(system, "ACPTREE_TREE_1", frozenset(), os.sep)
    members.find(table)
    members.find(table)
    assert sorted(system.asked) == [OLD, NEW, NEW]
