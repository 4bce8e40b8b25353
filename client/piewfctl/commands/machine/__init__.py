"""The commands that look after the installation."""
