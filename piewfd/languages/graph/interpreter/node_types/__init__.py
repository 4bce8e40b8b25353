"""The node types that use models or run branches. The other types, and the table of all, are in `nodes`."""
