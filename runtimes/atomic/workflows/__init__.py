"""Atomic's workflow runs."""
