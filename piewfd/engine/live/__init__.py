"""A run while it works: its program, a task for each of its operations, and its end."""
