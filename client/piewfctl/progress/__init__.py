"""Reports a run's progress on stderr as its events arrive."""
