"""Argument parsing and wiring, one file per command."""
