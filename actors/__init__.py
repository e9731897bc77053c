"""The running tree: connections, sessions and what they own."""
