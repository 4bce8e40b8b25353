"""The operations that only a graph has, or has in its own way, and what it asks of its whole run."""
