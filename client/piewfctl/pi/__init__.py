"""Finds or installs Pi, with a private runtime if need be, and registers the extension with it."""
