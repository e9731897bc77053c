"""Builds the archives that need no Python. `scripts/package` runs it, and `build.py` is the place to start reading."""
