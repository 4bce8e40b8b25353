"""JavaScript workflows. `workers` runs in the daemon; the analysis and the sandbox run in a worker process."""
