"""Running the daemon as a systemd user service."""
