"""Landing: the operation that takes one worktree's changes to a branch, and the run that does so for several."""
