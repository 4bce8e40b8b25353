"""Handlers for the methods that read runs. A run's state is ahead of its log, so each waits for the log first."""
