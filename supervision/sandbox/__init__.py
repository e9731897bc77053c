"""Confining commands: one policy, a back end for each system, and the proxy through which they reach the network."""
