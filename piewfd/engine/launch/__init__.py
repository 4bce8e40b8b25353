"""Validates a request to launch a workflow, and drafts the new run's first event."""
