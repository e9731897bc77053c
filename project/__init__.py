"""The user's project: its journal, undo, text files, rules and worktrees. All of it blocks."""
