"""The private runtime: a pinned Pi, and a Node to run it, for a machine that lacks them."""
