"""Handlers for the methods behind Trajectory, the web page."""
