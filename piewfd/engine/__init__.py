"""Runs, from launch to deletion. `supervisor.py` owns them all; pyproject.toml gives the order of the layers here."""
