"""The terminal as an ACP client, which `acptree run` and `acptree threads` share."""
