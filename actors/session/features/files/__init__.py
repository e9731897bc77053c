"""A thread's dealings with the project's files: through the editor, without lost updates, and undoably."""
