"""Private git repositories for worktrees, and their dependencies. Nothing here knows of runs or their logs."""
