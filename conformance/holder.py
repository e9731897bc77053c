"""Starts the agent and outlives it, so that what the agent leaves behind can be seen before a keeper sweeps it up.

Run as a script, with the agent's command as its arguments. The agent leads a process group of its own, as under Zed.
"""

import os
import signal
import sys

if __name__ == "__main__":
    agent = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, setpgroup=0, setsigdef=[signal.SIGPIPE])
    os.closerange(0, 3)
    os.waitpid(agent, 0)
    signal.pause()
