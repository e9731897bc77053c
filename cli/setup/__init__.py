"""Setting other programs up to use acptree."""
