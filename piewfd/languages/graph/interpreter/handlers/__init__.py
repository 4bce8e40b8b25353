"""The larger node types. `nodes` has the small ones, and the table of all."""
