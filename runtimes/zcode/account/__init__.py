"""The user's ZCode sign-in and plans."""
