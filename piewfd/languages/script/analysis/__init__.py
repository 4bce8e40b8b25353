"""Reads, judges and rewrites a script's source. Nothing here runs it."""
