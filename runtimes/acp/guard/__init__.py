"""Having another ACP agent put its tool calls to the gate."""
