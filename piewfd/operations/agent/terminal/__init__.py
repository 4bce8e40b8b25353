"""Agents that are attached to people's terminals. The daemon logs and limits them like any others."""
