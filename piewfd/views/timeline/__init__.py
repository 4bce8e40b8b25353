"""A run along its time axis, folded as its log grows, so that asking again costs only what has changed."""
