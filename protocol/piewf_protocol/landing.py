"""What is stored, and told to clients, of a worktree's landing."""

from piewf_protocol.base import Message


class Landed(Message, frozen=True):
    """Where a worktree's changes have gone."""

    tip: str
    """The worktree's last commit at the time."""
    onto: str
    commit: str | None
    """The commit that has them. None if the branch had them already."""
    check: str | None = None
    """The command that passed on that commit."""
    pull_request: str | None = None
    """Its address, if the commit went to a pull request for `onto`, and not to that branch."""
