"""Registered functions as programs. They run in an agent host."""
