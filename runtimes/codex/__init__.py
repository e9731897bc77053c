"""Codex, through its ACP adapter."""
