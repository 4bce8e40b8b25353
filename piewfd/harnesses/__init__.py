"""Coding agents that operations can run, behind one interface."""
