"""From a graph's files to a `CompiledGraph`. The rest of the daemon uses `load` and `conditions`, which are light."""
