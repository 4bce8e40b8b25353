"""Commits a worktree's files, publishes the commit, and logs it with its diff."""

import base64
from dataclasses import dataclass, replace

import anyio

from piewf_protocol.base import VALUE_LIMIT
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import OperationRequested, Worktree, WorktreeCommitted, WorktreeSaved
from piewf_protocol.scope import is_of_graph
from piewfd.operations.job import Site
from piewfd.system.files import printable
from piewfd.workspaces.exclusions import without_setup
from piewfd.workspaces.git import Git
from piewfd.workspaces.publishing import Published
from piewfd.workspaces.refs import Refs
from piewfd.workspaces.repository import Snapshot
from piewfd.workspaces.workspace import Workspace

_TRIES = 3
_NAMED_FILES = 10


@dataclass(frozen=True)
class Recorder:
    site: Site
    workspace: Workspace

    @property
    def worktree(self) -> Worktree:
        return self.site.state.worktrees[self.workspace.worktree.name]

    async def record(
        self, author: OperationRequested | None, *, even_if_empty: bool = False, is_alone: bool = False
    ) -> bool:
        """Record the files as the work of `author`, or else of a person. Return whether nothing is left to settle.

        If the caller `is_alone` in the worktree, commits that a person has added to its branch are merged in.
        """
        is_last = author is not None and author.kind == "commit" and not is_of_graph(author.scope)
        snapshot = await self._commit(author, is_last=is_last, even_if_empty=even_if_empty)
        tip, commit = self.worktree.tip, await self._send(snapshot.commit, author)
        published = await self.workspace.publisher.publish(commit, tip)
        await self._log(commit, author, published)
        left_behind = await self._keep_branches(replace(snapshot, commit=commit))
        if published.foreign and is_alone and (is_last or not snapshot.is_busy):
            published = await self._take_in(published.foreign, is_rewrite=commit == tip and not published.was_pending)
        await self._warn(snapshot, published, left_behind, is_last=is_last)
        return not (snapshot.is_busy or left_behind or published.is_pending)

    async def _commit(self, author: OperationRequested | None, *, is_last: bool, even_if_empty: bool) -> Snapshot:
        repository, message = (
            await without_setup(self.workspace.repository),
            message_for(self.site.state.run_id, author),
        )
        for left in reversed(range(_TRIES)):
            try:
                return await repository.commit(message, self.worktree.tip, is_last=is_last, even_if_empty=even_if_empty)
            except WorkflowError:
                if not left:
                    raise
                await anyio.sleep(0.1)  # another operation may have changed a file while git was reading it
        raise AssertionError("the last try returns or raises")

    async def _send(self, commit: str, author: OperationRequested | None) -> str:
        """Send a commit to the user's repository. If its history cannot go there, send one with only its files."""
        git, publisher, tip = self.workspace.repository.git, self.workspace.publisher, self.worktree.tip
        try:
            await publisher.send(commit, tip)
        except WorkflowError as error:
            if error.code != Code.WORKTREE_FAILED:
                raise
            tree, before = (await git("rev-parse", f"{commit}^{{tree}}", f"{tip}^{{tree}}")).split()
            message = message_for(self.site.state.run_id, author)
            commit = tip if tree == before else await git.commit_tree(tree, [tip], message)
            await publisher.send(commit, tip)
            self.site.warn(
                f"{self.worktree.branch} gets the worktree's files but not its history, part of which is missing, "
                "as after a shallow fetch."
            )
        return commit

    async def _log(self, commit: str, author: OperationRequested | None, published: Published) -> None:
        worktree, journal = self.worktree, self.site.journal
        if commit != worktree.tip:
            changes = journal.pack(await _changes(self.workspace.repository.git, worktree.tip, commit))
            journal.append(
                WorktreeCommitted(
                    name=worktree.name,
                    path=author.path if author else None,
                    previous=worktree.tip,
                    commit=commit,
                    changes=changes,
                    pending=published.is_pending,
                )
            )
        elif worktree.saved:
            journal.append(WorktreeSaved(name=worktree.name))

    async def _keep_branches(self, snapshot: Snapshot) -> str | None:
        try:
            return await Refs(self.workspace.publisher).keep_branches(snapshot, self.worktree.tip)
        except WorkflowError as error:
            if error.code != Code.WORKTREE_FAILED:
                raise
            self.site.warn(f"A branch that was made in {self.worktree.root} exists only there. {error.failure.message}")
            return None

    async def _take_in(self, foreign: str, *, is_rewrite: bool) -> Published:
        """Bring a person's commits into the worktree. If they have rewritten all that it has, theirs replace it."""
        repository, publisher, worktree = self.workspace.repository, self.workspace.publisher, self.worktree
        await publisher.protect(foreign)
        if is_rewrite:
            await repository.git("reset", "--quiet", "--keep", foreign)
            await repository.update_submodules(foreign)
        elif conflicts := await repository.merge(foreign, f"Merge the commits added to {worktree.branch} by hand"):
            self.site.warn(
                f"Commits that were added to {worktree.branch} by hand conflict with the run's, in {named(conflicts)}. "
                f"The run's are on {publisher.pending_branch}: merge that into the branch."
            )
            return Published(is_pending=True, foreign=foreign)
        commit = await self._send(await repository.git("rev-parse", "HEAD"), None)
        published = await publisher.publish(commit, worktree.tip, is_ours=False)
        await self._log(commit, None, published)
        return published

    async def _warn(self, snapshot: Snapshot, published: Published, left_behind: str | None, *, is_last: bool) -> None:
        worktree, repository, warn = self.worktree, self.workspace.repository, self.site.warn
        if is_last and snapshot.status.conflicts:
            literal = [f":(literal){path}" for path in snapshot.status.conflicts]
            if marked := await repository.git.maybe("grep", "--files-with-matches", "^<<<<<<< ", "--", *literal):
                warn(f"{worktree.branch} ends on conflicts that nobody resolved, in: {named(marked.splitlines())}")
        if left_behind and (is_last or not snapshot.is_busy):
            warn(
                f"The worktree {worktree.name!r} has left its branch. What that held is kept as {left_behind}, "
                f"and the worktree's files are recorded on {worktree.branch}."
            )
        if published.is_pending and not published.foreign:
            warn(
                f"{worktree.branch} is checked out, so the run has not moved it. To catch up there: "
                f"git merge {self.workspace.publisher.pending_branch}"
            )
        for folder in map(printable, snapshot.nested):
            warn(f"{folder} is a git repository of its own. {worktree.branch} gets its files, but not its history.")
        for folder in map(printable, await repository.filled_by_hand(worktree.tip)):
            warn(f"{worktree.branch} lacks the edits in the submodule {folder}. They are in {worktree.root}.")


def message_for(run_id: str, author: OperationRequested | None) -> str:
    if author is None:
        return f"Keep the edits made between operations\n\nWorkflow-Run: {run_id}"
    if is_of_graph(author.scope):
        subject = f"{author.scope[-1].name}: {author.title}"
    else:
        subject = "Keep the remaining edits" if author.kind == "commit" else f"{author.kind}: {author.title}"
    return f"{subject}\n\nWorkflow-Run: {run_id}\nWorkflow-Operation: {author.path[-1000:]}"


def named(files: list[str]) -> str:
    """List the first few files, for a message."""
    return ", ".join(files[:_NAMED_FILES]) + " and more" * (len(files) > _NAMED_FILES)


async def _changes(git: Git, previous: str, commit: str) -> dict[str, object]:
    difference = ("diff-tree", "-r", previous, commit)
    files = (await git(*difference, "--name-only", "-z")).split("\0")[:-1]
    try:
        patch = await replace(git, limit=VALUE_LIMIT).bytes(*difference, "--patch", "--binary", "--full-index")
        return {"files": files, "patch": patch.decode()}
    except UnicodeDecodeError:
        return {"files": files, "patchBase64": base64.b64encode(patch).decode()}
    except WorkflowError:  # it is over the limit
        return {"files": files, "patch": None}
