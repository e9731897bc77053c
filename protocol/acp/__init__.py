"""ACP in both its versions: requests as values, and events as updates."""
