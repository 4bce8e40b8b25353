"""Processes, sockets and files: plumbing that knows nothing of workflows."""
