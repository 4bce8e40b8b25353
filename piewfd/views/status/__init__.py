"""Views of a run's present state: its status, its tree, what it waits on, and why."""
