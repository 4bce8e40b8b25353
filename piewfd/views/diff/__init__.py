"""Reconstruct the changes that runs made to their worktrees, from their logs alone."""
