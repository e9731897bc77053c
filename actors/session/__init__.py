"""The session actor: one thread, whatever its engine."""
