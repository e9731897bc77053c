"""What an engine implements, and what a session and the command line offer it."""
