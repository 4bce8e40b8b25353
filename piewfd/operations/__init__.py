"""Carries out a program's calls: one handler for each kind of operation, and the wrappers that they share."""
