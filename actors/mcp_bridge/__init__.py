"""The bridge that turns the MCP servers an editor names into tools of an engine."""
