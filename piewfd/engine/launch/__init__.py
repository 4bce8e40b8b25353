"""All that comes before a run exists: who asks, what for, and whether it can work."""
