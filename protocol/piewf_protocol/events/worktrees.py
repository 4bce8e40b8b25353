"""The events of worktrees and artifacts."""

from piewf_protocol.events.base import (
    BaseCommit,
    BaseEvent,
    NewStart,
    Payload,
    Rollback,
    SavedFiles,
    Share,
    Worktree,
    WorktreeStart,
)
from piewf_protocol.landing import Landed, LastCommand
from piewf_protocol.scope import Scope


class WorktreeBaseMoved(BaseEvent, frozen=True, kw_only=True, tag="worktree.base_moved"):
    """Later worktrees start from here. Until the first such event, they start from the launch's `checkout`."""

    base: BaseCommit


class WorktreeCreated(BaseEvent, frozen=True, kw_only=True, tag="worktree.created"):
    """A worktree is checked out. This is logged again if its folder has gone and is made anew."""

    worktree: Worktree


class WorktreeProvided(BaseEvent, frozen=True, kw_only=True, tag="worktree.provided"):
    """The worktree has its own copies of the checkout's dependencies, and of the ignored files that it needs."""

    name: str
    venv: str | None = None


class WorktreeSetUp(BaseEvent, frozen=True, kw_only=True, tag="worktree.set_up"):
    name: str


class WorktreeRestarted(BaseEvent, frozen=True, kw_only=True, tag="worktree.restarted"):
    """A retry has moved the worktree to another base, because what it starts from has changed."""

    name: str
    start: WorktreeStart


class RollbackPlanned(BaseEvent, frozen=True, kw_only=True, tag="worktree.rollback_planned"):
    """Logged before any file is touched, so that after a crash half a rollback is not taken for a person's edits."""

    rollback: Rollback


class WorktreeRolledBack(BaseEvent, frozen=True, kw_only=True, tag="worktree.rolled_back"):
    name: str
    commit: str
    backup: str | None = None
    """The ref that holds the worktree as it was. None if work was only restored."""
    discarded: list[str]
    pending: bool = False


class WorktreeCommitted(BaseEvent, frozen=True, kw_only=True, tag="worktree.committed"):
    name: str
    path: str | None
    """The operation that it follows. None for edits that were made between operations."""
    previous: str
    commit: str
    changes: Payload
    """`{files, patch}`. A patch over the value limit is null; one that is not UTF-8 is `patchBase64`."""
    pending: bool = False
    """Whether the branch could not be moved to it."""
    shares: list[Share] | None = None
    """Who wrote its files. Those in no share are a person's. If it is None, any operation then at work may have."""
    start: NewStart | None = None


class WorktreeSaved(BaseEvent, frozen=True, kw_only=True, tag="worktree.saved"):
    """Says what a power cut restores, after an agent's turn or in an unusual git state. With none, it is the tip."""

    name: str
    saved: SavedFiles | None = None


class WorktreeLanded(BaseEvent, frozen=True, kw_only=True, tag="worktree.landed"):
    """Its changes are on the target branch, or in a pull request. Every run that has the worktree logs this."""

    name: str
    landed: Landed


class WorktreeCheckFailed(BaseEvent, frozen=True, kw_only=True, tag="worktree.check_failed"):
    """A landing's check has failed on its changes. Every run that has the worktree logs this."""

    name: str
    check: LastCommand


class WorktreeDropped(BaseEvent, frozen=True, kw_only=True, tag="worktree.dropped"):
    """Its folder and its branch are removed. Every run that has the worktree logs this."""

    name: str


class WorktreeRestored(BaseEvent, frozen=True, kw_only=True, tag="worktree.restored"):
    """Another run is checking the dropped worktree out again."""

    name: str


class ArtifactsKept(BaseEvent, frozen=True, kw_only=True, tag="artifacts.kept"):
    scope: Scope
    """The scope of the stage that made or changed the files."""
    files: dict[str, Payload]
    """Each file's content in base64, by its path in the workspace."""
    path: str | None = None
    """The operation that kept them."""
