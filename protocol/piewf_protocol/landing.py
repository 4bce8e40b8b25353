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
    earlier: list[str] = []
    """The tips that `tip` has taken the place of, as other runs know the worktree, or from before it was mended."""

    @property
    def tips(self) -> list[str]:
        return [self.tip, *self.earlier]


class LastCommand(Message, frozen=True):
    """How the last command that ran on a worktree's files ended. A landing's check is one."""

    title: str
    exit_code: int | None
    """None if it did not exit by itself."""
    is_stale: bool = False
    """Whether files have changed since."""


class PullRequestPolicy(Message, frozen=True):
    """How a graph that asks for a pull request gets it."""

    draft: bool
    automatic: bool
    """Whether the run opens it itself, as the user had allowed by its launch. Otherwise it advises the command."""
    awaits_consent: bool = False
    """Whether the user can allow that for the project's later runs, and has not yet."""
