"""Atomic, a fork of pi. Only what differs from `runtimes/pi_rpc` is here."""
