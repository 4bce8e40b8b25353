"""The operations that only a graph has, or has in its own way."""
