"""Puts a worktree's changes on a branch of the user's, or in a pull request."""
