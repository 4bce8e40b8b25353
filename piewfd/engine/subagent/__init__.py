"""Standalone subagents: runs of one agent."""
