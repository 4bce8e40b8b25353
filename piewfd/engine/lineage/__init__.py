"""What a run's earlier runs have already paid for, and what of that still holds."""
