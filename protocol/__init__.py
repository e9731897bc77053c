"""Framing, JSON-RPC, the event vocabulary and the ACP versions."""
