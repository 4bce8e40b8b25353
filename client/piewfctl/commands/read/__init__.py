"""The commands that read runs."""
