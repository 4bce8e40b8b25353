"""Worktrees: a branch and a checkout of its own for each name that a run gives to `withWorktree`."""
