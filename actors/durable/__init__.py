"""The private sockets through which terminals reach every adapter, and editors reach the host."""
