"""Editors and agents at the other end of a socket or a pipe."""
