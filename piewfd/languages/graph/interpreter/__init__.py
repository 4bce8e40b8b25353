"""Walks a graph. It is pure: commands, agents, time and chance all come to it as the outcomes of operations."""
