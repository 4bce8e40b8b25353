"""A graph's way from its files to its run's first event."""
