"""Finding engines and their runtimes."""
