"""acptree, which on SIGUSR1 writes its counts of live tasks and objects to census.json in its folder."""

import gc
import json
import signal
import sys
from pathlib import Path

from acptree.cli.main import main


def census(*_: object) -> None:
    import trio

    gc.collect()
    sys._clear_type_cache()  # It holds up to 4,096 names, which `match` makes anew each time.
    counts = {"tasks": trio.lowlevel.current_statistics().tasks_living, "objects": sys.getallocatedblocks()}
    Path("census.json").write_text(json.dumps(counts))


signal.signal(signal.SIGUSR1, census)
sys.exit(main())
