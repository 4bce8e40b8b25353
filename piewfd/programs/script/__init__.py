"""JavaScript workflows. The daemon uses only `workers`; all else here runs in a worker process."""
