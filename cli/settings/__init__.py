"""The settings file, as the commands read it. An engine that starts without one imports none of this."""
