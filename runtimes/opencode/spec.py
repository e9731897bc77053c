"""`acptree opencode`."""

from acptree.runtimes.acp.spec import known_agent
from acptree.runtimes.discovery.npm import Package
from acptree.runtimes.interface.guards import Cost, Sandboxing

PACKAGE = Package("opencode", "OpenCode", "opencode-ai", (18,), "ACPTREE_OPENCODE_COMMAND")
SPEC = known_agent("opencode", PACKAGE, Cost.EACH_TURN, Sandboxing.NEVER, "Run `opencode auth login`.", serve=("acp",))
