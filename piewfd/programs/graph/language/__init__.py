"""From a graph's files to a `Blueprint`. The rest of the daemon uses `load` and `conditions`, which are light."""
