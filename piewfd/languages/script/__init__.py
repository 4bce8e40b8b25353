"""JavaScript workflows. `workers` and `link` run in the daemon; the analysis and the sandbox, in a worker process."""
