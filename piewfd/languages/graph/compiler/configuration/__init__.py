"""`workflow.toml`, and the layers beneath it."""
