"""Taking back the memory that imports leave behind."""

import gc
import linecache
from functools import cache


@cache
def reclaim_once() -> None:
    """Free what start-up has left, so that the code which is imported next can have that memory.

    attrs builds each class twice, and keeps the source of its methods for tracebacks. Start-up has no time to collect
    the first copies, and freezes them with everything else.
    """
    if gc.get_freeze_count():
        linecache.clearcache()
        gc.unfreeze()
        gc.collect()
        gc.freeze()
