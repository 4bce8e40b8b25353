"""What runs did to their worktrees, from their logs alone."""
