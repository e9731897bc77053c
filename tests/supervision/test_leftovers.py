"""The memory that start-up leaves behind."""

import subprocess
import sys

PROGRAM = """
import gc, weakref
from acptree.supervision.leftovers import reclaim_once

gc.disable()
garbage = weakref.ref(type("Discarded", (), {}))
gc.freeze()
reclaim_once()
print(garbage())
"""


def test_garbage_that_was_frozen_is_freed():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).strip() == "None"
