"""`acptree codex`."""

from acptree.runtimes.acp.spec import known_agent
from acptree.runtimes.discovery.npm import Package
from acptree.runtimes.interface.guards import Cost, Sandboxing

PACKAGE = Package("codex-acp", "Codex", "@agentclientprotocol/codex-acp", (22, 15), "ACPTREE_CODEX_COMMAND")
SPEC = known_agent("codex", PACKAGE, Cost.NEVER, Sandboxing.ITS_OWN, "Run `codex login`.")
