"""Claude Code, through its ACP adapter."""
