"""The `agent()` operation: its attempts, and the turns of each session that a harness runs for it."""
