"""Graphs as programs: `language/` reads one, and `machine/` walks it."""
