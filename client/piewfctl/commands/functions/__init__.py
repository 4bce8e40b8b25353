"""The commands for registered functions."""
