"""The methods that act on a run, or on one of its agents."""
