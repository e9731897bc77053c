"""Recording the wire, without its secrets."""
