"""How Node is started with pi's code held in it. Standard library only, so that it can start before Trio does."""

import os
import re

from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.supervision.process.spawn import Launch

HOLD = os.path.join(os.path.dirname(__file__), "hold.mjs")
# These halve a working pi, and `hold.mjs` keeps them from the programs that it starts. The flag is in NODE_OPTIONS,
# since workers hand on those of the command line, and one that is set later spoils Node's compile cache.
SMALL_YOUNG_HEAP = "--max-semi-space-size=1"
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
    users_flags = env.get("NODE_OPTIONS", "")
    preloads = re.search(r"(^|\s)(-r|--require|--import|--(experimental-)?loader)\b", users_flags)
    if preloads or not os.path.realpath(program.node.path).endswith(("bin/node", "node.exe")):
        return None
    env = FRUGAL_MALLOC | env
    if not re.search("semi.space|heap.size", users_flags):
        env["NODE_OPTIONS"] = f"{SMALL_YOUNG_HEAP} {users_flags}"
    # With the version in it, one that was started before an upgrade no longer fits.
    argv = (program.node.path, HOLD, script, str(program.version))
    return Launch(argv, os.path.dirname(script), env, config.keep)
