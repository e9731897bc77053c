"""How Node is started with pi's code held in it. Standard library only, so that it can start before Trio does."""

import os
import re

from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.supervision.process.spawn import Launch

HOLD = os.path.join(os.path.dirname(__file__), "hold.mjs")
# These have glibc give freed memory back. `hold.mjs` keeps them from the programs that pi starts.
FRUGAL_MALLOC = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": str(1 << 20)}


def held_launch(config: PiConfig) -> Launch | None:
    """Return the launch of a Node with pi's code loaded, which can start pi in any folder.

    A pi that is laid out otherwise has none.
    """
    program = config.program()
    if not (program.root and program.node):
        return None
    script = program.argv[-1]
    env = program.environment(config.machine)
    bundled = script == os.path.join(program.root, "dist", "bundle", "cli.js")
    if not (bundled and os.path.isfile(script.removesuffix(".js") + "-runtime.js")):
        return None
    # These run code of the user's before ours, and a version manager's shim picks its Node by the folder.
    preloads = re.search(r"(^|\s)(-r|--require|--import|--(experimental-)?loader)\b", env.get("NODE_OPTIONS", ""))
    if preloads or not os.path.realpath(program.node.path).endswith(("bin/node", "node.exe")):
        return None
    # With the version in it, one that was started before an upgrade no longer fits.
    argv = (program.node.path, HOLD, script, str(program.version))
    return Launch(argv, os.path.dirname(script), FRUGAL_MALLOC | env, config.keep)
