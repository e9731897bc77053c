"""OpenCode, which speaks ACP itself."""
