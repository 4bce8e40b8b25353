"""Registered functions as commands: their flags, their help, and the launchers and bundles that call them."""
