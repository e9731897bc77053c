"""The user's files: the journal of who changed what, undo, and text as editors hold it. All of it blocks."""
