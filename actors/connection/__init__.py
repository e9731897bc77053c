"""The connection actor: one editor."""
