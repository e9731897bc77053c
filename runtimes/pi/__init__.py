"""pi, and the dialect that it shares with its forks."""
