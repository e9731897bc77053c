"""ZCode. Hosts poll `inventory`, so `install` and what it imports use the standard library alone."""
