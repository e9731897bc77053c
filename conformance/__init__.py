"""A black-box suite for any ACP agent, and the scripted model on which it runs the agent."""
