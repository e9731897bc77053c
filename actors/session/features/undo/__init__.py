"""/diff, /undo and /redo."""
