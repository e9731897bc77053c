"""A small ACP agent that passes every check, in both versions. With DEFECT set to a check's id, it fails that check.

It shares no code with acptree, and uses the standard library alone so that it starts quickly. Run this folder.
"""

import os
import signal

from defects import broken
from methods import Agent

if broken("processes.sigterm"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
Agent().serve()
os._exit(0)
