"""The socket, the method handlers, start-up and shutdown."""
