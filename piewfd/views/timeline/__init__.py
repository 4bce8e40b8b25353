"""Builds a run's timeline event by event, so that a repeated request costs only as much as has changed."""
