"""The two operations of `withWorktree()`: opening the worktree, and committing what is left when its callback ends."""

from typing import NamedTuple

from piewf_protocol.base import Json
from piewf_protocol.events import WorktreeLocation
from piewfd.operations.handler import Handler
from piewfd.operations.local import LocalContext
from piewfd.operations.worktree.worktrees import WorktreeOptions
from piewfd.settings.options import read_options
from piewfd.workspaces.names import branch_prefix, slug


class WorktreeRequest(NamedTuple):
    name: str
    options: WorktreeOptions


class WorktreeHandler(Handler[WorktreeRequest, LocalContext]):
    """Creates and sets up a worktree unless the run has it already, and returns `{path, branch}`."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> WorktreeRequest:
        return WorktreeRequest(subject, read_options("withWorktree", options, WorktreeOptions))

    async def run(self) -> Json:
        worktree = await self.context.worktrees.open(self.context, *self.request)
        return {"path": worktree.root, "branch": worktree.branch}

    async def simulate(self) -> Json:
        branch = f"{branch_prefix(self.context.run_id)}/{slug(self.request.name)}"
        return self.placeholder(WorktreeLocation(self.context.launch_folder, branch))

    @classmethod
    def placeholder(cls, worktree: WorktreeLocation | None) -> Json:
        return worktree and {"path": worktree.root, "branch": worktree.branch}


class CommitHandler(Handler[None, LocalContext]):
    """Commits the edits in a worktree that no operation has committed."""

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> None:
        return None

    async def run(self) -> None:
        await self.context.worktrees.commit_remaining(self.context.operation)
