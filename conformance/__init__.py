"""A black-box suite for any ACP agent, and the scripted model that it runs them on."""
