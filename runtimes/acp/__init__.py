"""Any ACP agent as an engine."""
