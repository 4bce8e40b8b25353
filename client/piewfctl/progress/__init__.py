"""A run as it happens, on stderr."""
