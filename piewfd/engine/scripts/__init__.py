"""Finding and reading a script, by its path or by its name."""
