"""All that crosses a socket: messages, events, error codes and framing, and where the socket is."""

__version__ = "0.1.0"

PROTOCOL = 1
"""Raised only when a client and a daemon can no longer understand each other. Additions keep it."""
