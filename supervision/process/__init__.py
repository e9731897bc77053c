"""The child-process actor, and how it owns everything that its program starts."""
