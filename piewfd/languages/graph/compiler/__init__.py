"""Compile a graph's files to a `CompiledGraph`. The daemon imports only `load` and `conditions`, which load quickly."""
