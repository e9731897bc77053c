"""The editor that the suite plays."""
