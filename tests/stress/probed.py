"""acptree, which on SIGUSR1 writes its counts of live tasks and objects to census.json in its folder."""

import gc
import json
import signal
import sys
import weakref
from pathlib import Path

from acptree.cli.main import main


def census(*_: object) -> None:
    import trio

    trio._core._run.GLOBAL_RUN_CONTEXT.runner.deadlines._prune()  # Trio keeps up to 1,000 cancelled ones.
    gc.collect()
    sys._clear_type_cache()  # It holds up to 4,096 names, which `match` makes anew each time.
    # Each connection of sqlite3's keeps references to up to 200 dead cursors.
    dead = sum(type(each) is weakref.ref and each() is None for each in gc.get_objects())
    counts = {"tasks": trio.lowlevel.current_statistics().tasks_living, "objects": sys.getallocatedblocks() - dead}
    # The file is closed before it has its name, or it would be among the descriptors that are then counted.
    draft = Path("census.draft")
    draft.write_text(json.dumps(counts))
    draft.rename("census.json")


signal.signal(signal.SIGUSR1, census)
sys.exit(main())
