"""pi's RPC, which pi and its forks share."""
