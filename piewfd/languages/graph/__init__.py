"""Graphs as programs: `compiler/` reads one, and `interpreter/` runs it."""
