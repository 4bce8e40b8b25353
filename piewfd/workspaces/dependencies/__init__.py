"""Gives a worktree its own copy of what commits leave out: Python environments, `node_modules` and ignored files."""
