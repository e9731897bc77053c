"""JSON-RPC, over any transport."""
