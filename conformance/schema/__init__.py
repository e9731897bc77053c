"""Validating messages against ACP's schemas."""
