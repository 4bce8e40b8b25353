"""From an ended run to the first event of its retry or its fork."""
