"""Trajectory, the web page, with its server and its exported report. The server is loaded only on request."""
