"""Pure folds of a run's events."""
