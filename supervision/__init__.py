"""Policies, the supervisor and process-tree ownership. Knows nothing of ACP or of any engine."""
