"""On-disk storage: runs' event logs and blobs, the index of runs, and the spending ledger."""
