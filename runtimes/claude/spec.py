"""`acptree claude`."""

from acptree.runtimes.acp.spec import known_agent
from acptree.runtimes.discovery.npm import Package
from acptree.runtimes.interface.guards import Cost, Sandboxing

PACKAGE = Package(
    "claude-agent-acp", "Claude Code", "@agentclientprotocol/claude-agent-acp", (22,), "ACPTREE_CLAUDE_COMMAND"
)
SPEC = known_agent(
    "claude", PACKAGE, Cost.OWN_BUDGET, Sandboxing.OURS, "Run `claude` and type /login, or set ANTHROPIC_API_KEY."
)
