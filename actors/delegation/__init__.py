"""Other ACP agents as tools."""
