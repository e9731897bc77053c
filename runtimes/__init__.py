"""The Engine interface, and one folder for each engine."""
