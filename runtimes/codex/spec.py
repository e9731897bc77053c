"""`acptree codex`."""

from acptree.runtimes.acp.spec import known_agent
from acptree.runtimes.discovery.npm import Package
from acptree.runtimes.interface.guards import Cost, Sandboxing

PACKAGE = Package("codex-acp", "Codex", "@agentclientprotocol/codex-acp", (22, 15), "PI_ACP_CODEX_CMD")
SPEC = known_agent("codex", PACKAGE, Cost.NEVER, Sandboxing.ITS_OWN, "Run `codex login`.")
