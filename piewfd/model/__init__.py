"""A run's state, and the fold that builds it from the run's events. No I/O."""
