"""One agent of a run: finding it by name, its conversation, and its records."""
