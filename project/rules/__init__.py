"""Permission rules: what they cover, and those that a project has stored."""
