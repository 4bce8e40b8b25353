"""A run's life: launch, replay, scheduling and the supervisor of all runs."""
