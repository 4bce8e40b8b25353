"""Creates runs' worktrees, commits their files, and publishes the commits. Nothing here knows of runs or their logs.

A worktree is a private repository: it has a `.git` of its own, which borrows objects from the user's repository (the
`Origin`). Its sidecar is a folder beside it for the daemon's own records. Its tip is its last commit in the run's log.
Set-up is the installation of its dependencies and the user's `worktreeSetup` command.
"""
