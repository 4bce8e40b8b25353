"""What becomes of the files."""

from piewf_protocol.events.base import BaseEvent, Payload
from piewf_protocol.events.parts import Worktree
from piewf_protocol.scope import Scope


class WorktreeCreated(BaseEvent, frozen=True, kw_only=True, tag="worktree.created"):
    worktree: Worktree


class WorktreeSetUp(BaseEvent, frozen=True, kw_only=True, tag="worktree.set_up"):
    name: str


class WorktreeRolledBack(BaseEvent, frozen=True, kw_only=True, tag="worktree.rolled_back"):
    name: str
    commit: str
    backup: str
    """The ref that holds the worktree as it was."""
    discarded: list[str]


class WorktreeCommitted(BaseEvent, frozen=True, kw_only=True, tag="worktree.committed"):
    name: str
    path: str | None
    """The operation that it follows. None for edits that were made between operations."""
    previous: str
    commit: str
    changes: Payload
    """`{files, patch}`. A patch over the value limit is null; one that is not UTF-8 is `patchBase64`."""


class ArtifactsKept(BaseEvent, frozen=True, kw_only=True, tag="artifacts.kept"):
    scope: Scope
    """That of the stage which made or changed them."""
    files: dict[str, Payload]
    """Each file's content in base64, by its path in the workspace."""
    path: str | None = None
    """The operation that kept them."""
