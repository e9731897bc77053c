"""ZCode. Clients poll `inventory`, so `install` and what it imports load neither Trio nor attrs."""
