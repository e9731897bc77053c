"""Where ZCode is installed."""
