"""Render graphs and runs as DOT, for Graphviz to draw."""
