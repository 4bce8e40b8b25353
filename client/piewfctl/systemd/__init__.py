"""Runs the daemon and workers as systemd user services."""
