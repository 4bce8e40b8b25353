"""The commands that set a run going."""
