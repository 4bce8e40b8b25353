"""The methods that read runs. A run's state is ahead of its log, so an answer waits for the log to catch up."""
