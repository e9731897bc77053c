"""What each turn changed in the project, and putting that back. All of it blocks, and none of it knows an engine."""
