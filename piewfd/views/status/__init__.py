"""Where a run stands: as a whole, as a tree or in one line; what it waits on, and why."""
