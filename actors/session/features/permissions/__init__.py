"""Which tool calls run, are put to the user, or are refused."""
