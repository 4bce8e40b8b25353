"""All that comes before a run exists: who asks, what they ask for, and whether it can work."""
