"""Commits a worktree's files, publishes the commit and logs it with its diff, or rolls the worktree back."""

import base64
from dataclasses import dataclass, replace
from functools import partial

import anyio

from piewf_protocol import events
from piewf_protocol.base import VALUE_LIMIT
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import OperationRequested, Rollback, SavedFiles, Worktree
from piewfd.model.operation import Operation
from piewfd.operations.run_context import RunContext
from piewfd.system.concurrency import with_retries
from piewfd.system.files import MAX_NAMED, name_list, printable
from piewfd.workspaces import committing
from piewfd.workspaces.committing import Snapshot, snapshot
from piewfd.workspaces.exclusions import edited_after_setup, without_setup
from piewfd.workspaces.git import Git
from piewfd.workspaces.origin import IncompleteHistory
from piewfd.workspaces.publishing import Blocked, publish_branches
from piewfd.workspaces.workspace import (
    Workspace,
    abandon_work_in_progress,
    backups_of,
    merge,
    switch_to,
    unchecked_submodules_with_files,
)

_LAUNCH_FOLDER_SUBJECT = "Bring in the launch folder's changes"


@dataclass(frozen=True)
class Committer:
    """Makes and logs commits in one locked worktree. A merge that conflicts leaves the worktree as it was."""

    run: RunContext
    workspace: Workspace

    @property
    def worktree(self) -> Worktree:
        return self.run.state.worktrees[self.workspace.worktree.name]

    async def record(
        self,
        author: OperationRequested | None,
        *,
        even_if_empty: bool = False,
        is_alone: bool = False,
        is_last: bool = False,
    ) -> bool:
        """Commit the files as the work of `author`, or else of a person. Return whether the branch is fully up to date.

        If the caller `is_alone` in the worktree, commits that a person has added to its branch are merged in. `is_last`
        says that its scope is ending, so nothing may be left uncommitted.
        """
        snapshot = await self._commit(author, is_last=is_last, even_if_empty=even_if_empty)
        tip = self.worktree.tip
        commit, blocked = await self._publish(snapshot.commit, author)
        await self._log(commit, author, blocked)
        left_behind = await self._keep_branches(snapshot)
        if blocked and blocked.by_hand and is_alone and (is_last or not snapshot.is_busy):
            has_nothing_new = commit == tip and blocked.is_first
            blocked = await self._merge_manual_commits(blocked, blocked.by_hand, has_nothing_new=has_nothing_new)
            snapshot = replace(snapshot, commit=self.worktree.tip, head=self.worktree.tip)
        self.save(snapshot)
        await self._warn(snapshot, blocked, left_behind, is_last=is_last)
        return not (snapshot.is_busy or left_behind or blocked)

    def save(self, snapshot: Snapshot) -> None:
        """Log what a power cut should bring the worktree back to, if that has changed."""
        worktree = self.worktree
        saved = SavedFiles(snapshot.head, snapshot.commit, snapshot.status.branch, snapshot.is_busy)
        wanted = None if saved == SavedFiles(worktree.tip, worktree.tip, worktree.branch) else saved
        if wanted != worktree.saved:
            self.run.journal.append(events.WorktreeSaved(name=worktree.name, saved=wanted))

    async def take_files(self, commit: str) -> None:
        """Replace the worktree's files with that commit's, keeping both histories."""
        git = self.workspace.repository.git
        if not await git.is_ancestor("HEAD", commit):
            commit = await git.commit_tree(f"{commit}^{{tree}}", ["HEAD", commit], "Take the files of another branch")
        await self.workspace.check_out(commit)

    async def merge_remote(self, operation: Operation, commit: str) -> None:
        """Merge a remote operation's commit. Doing so twice changes nothing."""
        repository, request = await without_setup(self.workspace.repository), operation.request
        if await repository.git.is_ancestor(commit, self.worktree.tip):
            return
        if not await repository.git.is_ancestor(commit, "HEAD"):  # else a crash kept the merge from the log
            await self.record(None)
            if conflicts := await merge(repository, commit, f"Merge {request.kind}: {request.title}"):
                ours = self.worktree.branch
                theirs = f"{ours}+{request.kind}-{operation.number}-{commit[:7]}"
                await self.workspace.origin.save_on_branch(theirs, commit)
                raise WorkflowError(
                    Code.WORKTREE_FAILED,
                    f"The edits of `{request.title}` conflict with others that were made meanwhile, in "
                    f"{name_list(conflicts)}. Its own are on {theirs}, and the others on {ours}. "
                    "Merge them, or retry the run to redo it.",
                )
        await self.record(request)

    async def merge_launch_folder(self, launch_folder: str) -> None:
        """Merge what has changed in the launch folder since the last such merge, given a commit of it as it is now.

        The last merge is found in git's history, so this stays right after a rollback or a fork.
        """
        repository, base = await without_setup(self.workspace.repository), self.worktree.base
        git = repository.git
        last_merge = ("rev-list", "-1", "--topo-order", f"--grep=^{_LAUNCH_FOLDER_SUBJECT}$", f"{base}..HEAD")
        seen = await git(*last_merge) or base
        tree, earlier = await git.trees(launch_folder, seen)
        if tree == earlier:
            return
        commit = await git.commit_tree(tree, [seen], _LAUNCH_FOLDER_SUBJECT)
        if conflicts := await merge(repository, commit, "Merge the launch folder"):
            self.run.warn(
                "Workers do not see the launch folder's changes, "
                f"which conflict with their own in {name_list(conflicts)}."
            )
        await self.record(None)

    async def _commit(self, author: OperationRequested | None, *, is_last: bool, even_if_empty: bool) -> Snapshot:
        repository, tip = await without_setup(self.workspace.repository), self.worktree.tip
        message = message_for(self.run, author)
        commit = partial(committing.commit, repository, message, tip, is_last=is_last, even_if_empty=even_if_empty)
        return await with_retries(commit, 0.1)  # another operation may change a file while git is reading it

    async def _publish(self, commit: str, author: OperationRequested | None) -> tuple[str, Blocked | None]:
        """Publish a commit or, if the user's repository cannot have its history, one with only its files."""
        git, publisher, tip = self.workspace.repository.git, self.workspace.publisher, self.worktree.tip
        try:
            return commit, await publisher.publish(commit, tip)
        except IncompleteHistory:
            tree, before = await git.trees(commit, tip)
            message = message_for(self.run, author)
            commit = tip if tree == before else await git.commit_tree(tree, [tip], message)
            blocked = await publisher.publish(commit, tip)
            self.run.warn(
                f"{self.worktree.branch} gets the worktree's files but not its history, part of which your repository "
                "lacks, as a shallow clone does."
            )
            return commit, blocked

    async def _log(self, commit: str, author: OperationRequested | None, blocked: Blocked | None) -> None:
        worktree, journal = self.worktree, self.run.journal
        if commit == worktree.tip:
            return
        repository = await without_setup(self.workspace.repository)
        files, changes = await _changes(repository.git, worktree.tip, commit)
        path, packed = author.path if author else None, journal.pack({"files": files, **changes})
        journal.append(
            events.WorktreeCommitted(
                name=worktree.name,
                path=path,
                previous=worktree.tip,
                commit=commit,
                changes=packed,
                pending=bool(blocked),
            )
        )
        if author and (forced := [each for each in files if repository.is_unrecorded(each)]):
            self.run.warn(f"A command has committed files of the set-up to {worktree.branch}: {name_list(forced)}")

    async def _keep_branches(self, snapshot: Snapshot) -> str | None:
        try:
            return await publish_branches(self.workspace.publisher, snapshot, self.worktree.tip)
        except WorkflowError as error:
            if error.code != Code.WORKTREE_FAILED:
                raise
            self.run.warn(f"A branch that was made in {self.worktree.root} exists only there. {error.failure.message}")
            return None

    async def _merge_manual_commits(self, blocked: Blocked, theirs: str, *, has_nothing_new: bool) -> Blocked | None:
        """Merge in a person's commits. If the worktree has nothing that they had not seen, switch to theirs."""
        repository, worktree = await without_setup(self.workspace.repository), self.worktree
        await anyio.to_thread.run_sync(repository.sidecar.added_by_hand.add, theirs)
        if has_nothing_new:
            await switch_to(repository, theirs)
        elif conflicts := await merge(repository, theirs, f"Merge the commits added to {worktree.branch} by hand"):
            self.run.warn(
                f"Commits that were added to {worktree.branch} by hand "
                f"conflict with the run's, in {name_list(conflicts)}. "
                f"The run's are on {blocked.pending_branch}: merge that into the branch."
            )
            return blocked
        commit = await repository.git("rev-parse", "HEAD")
        still_blocked = await self.workspace.publisher.publish(commit, worktree.tip, has_persons_work=True)
        await self._log(commit, None, still_blocked)
        return still_blocked

    async def _warn(
        self, snapshot: Snapshot, blocked: Blocked | None, left_behind: str | None, *, is_last: bool
    ) -> None:
        """Warn about everything that makes the branch differ from what a person would expect."""
        worktree, repository, warn = self.worktree, self.workspace.repository, self.run.warn
        if is_last and snapshot.status.conflicts:
            literal = [f":(literal){path}" for path in snapshot.status.conflicts]
            if marked := await repository.git.maybe("grep", "--files-with-matches", "^<<<<<<< ", "--", *literal):
                warn(f"{worktree.branch} ends on conflicts that nobody resolved, in: {name_list(marked.splitlines())}")
        if left_behind and (is_last or not snapshot.is_busy):
            warn(
                f"The worktree {worktree.name!r} has left its branch. What that held is kept as {left_behind}, "
                f"and the worktree's files are recorded on {worktree.branch}."
            )
        if blocked and not blocked.by_hand:
            catch_up = f"git merge {blocked.pending_branch}"
            warn(f"{worktree.branch} is checked out, so the run has not moved it. To catch up there: {catch_up}")
        for folder in map(printable, snapshot.nested):
            warn(f"{folder} is a git repository of its own. {worktree.branch} gets its files, but not its history.")
        left_out = {
            "the submodule": await unchecked_submodules_with_files(repository, worktree.tip),
            "the unreadable file": snapshot.unreadable,
            "the set-up's file": await edited_after_setup(repository),
        }
        for kind, paths in left_out.items():
            for path in map(printable, paths[:MAX_NAMED]):
                warn(f"{worktree.branch} lacks the edits in {kind} {path}. They are in {worktree.root}.")


def message_for(run: RunContext, author: OperationRequested | None) -> str:
    """Return the message of the commit that records an operation's edits, or with None a person's."""
    run_id = run.state.run_id
    if author is None:
        return f"Keep the edits made between operations\n\nWorkflow-Run: {run_id}"
    subject = run.policy.commit_subject(author)
    return f"{subject}\n\nWorkflow-Run: {run_id}\nWorkflow-Operation: {author.path[-1000:]}"


async def _changes(git: Git, previous: str, commit: str) -> tuple[list[str], dict[str, str | None]]:
    """Return the files that a commit changes, and its patch in the form that the log stores."""
    difference = ("diff-tree", "-r", previous, commit)
    files = (await git(*difference, "--name-only", "-z")).split("\0")[:-1]
    try:
        patch = await replace(git, limit=VALUE_LIMIT).bytes(*difference, "--patch", "--binary", "--full-index")
        return files, {"patch": patch.decode()}
    except UnicodeDecodeError:
        return files, {"patchBase64": base64.b64encode(patch).decode()}
    except WorkflowError:  # it is over the limit
        return files, {"patch": None}


async def roll_back(workspace: Workspace, rollback: Rollback) -> events.WorktreeRolledBack:
    """Back up the files and the branch, and reset both. It can be done again after a crash."""
    worktree, publisher, repository = workspace.worktree, workspace.publisher, await without_setup(workspace.repository)
    held = (await snapshot(repository, "Keep the edits that a retry rolls back", worktree.tip)).commit
    backup = await workspace.back_up(held)
    branch = (await workspace.origin.branches(worktree.branch)).get(worktree.branch)
    for commit in {worktree.tip, branch.commit if branch else held}:
        if await repository.git.has_commit(commit) and not await repository.git.is_ancestor(commit, held):
            await workspace.back_up(commit)
    await abandon_work_in_progress(repository)
    await workspace.check_out(rollback.commit)
    await repository.git("clean", "--quiet", "--force", "-d")
    if branch:
        if await publisher.has_user_commits(branch, worktree.tip, held):
            await anyio.to_thread.run_sync(repository.sidecar.added_by_hand.add, branch.commit)
        await anyio.to_thread.run_sync(repository.sidecar.replaceable.add, branch.commit)
    blocked = await publisher.publish(rollback.commit, worktree.tip)
    return events.WorktreeRolledBack(
        name=worktree.name,
        commit=rollback.commit,
        backup=backup,
        discarded=rollback.discarded,
        pending=bool(blocked),
    )


async def is_rolled_back(git: Git, worktree: Worktree) -> bool:
    """Tell whether some other run has taken the logged tip off the branch. A person's rebase does not count."""
    only_in_backups = (f"--glob={backups_of(worktree)}", "--not", f"refs/heads/{worktree.branch}")
    return worktree.tip in (await git.maybe("rev-list", *only_in_backups) or "")
