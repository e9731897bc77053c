"""The sandbox of a thread with `--sandbox`: its policy, its questions, and `/sandbox`."""
