"""Retries and forks: what a lineage of runs has already paid for, and what of that still holds."""
