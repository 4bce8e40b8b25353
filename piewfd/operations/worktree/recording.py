"""Commits a worktree's files, publishes the commit, and logs it with its diff and its authors."""

from dataclasses import dataclass, replace
from functools import partial

import anyio

from piewf_protocol import events
from piewf_protocol.base import VALUE_LIMIT, Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import NewStart, OperationRequested, SavedFiles, Share, Worktree
from piewfd.model.operation import Operation
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.authorship import Authors, Authorship
from piewfd.system.concurrency import with_retries
from piewfd.system.files import MAX_NAMED, name_list, printable
from piewfd.views.diff.patches import as_logged, logged_patch, split_among
from piewfd.workspaces import committing
from piewfd.workspaces.changes import bases_of, fetched_commits, start_of_changes, upstream_commits
from piewfd.workspaces.committing import Snapshot
from piewfd.workspaces.exclusions import edited_after_setup, without_setup
from piewfd.workspaces.git import Git
from piewfd.workspaces.origin import IncompleteHistory
from piewfd.workspaces.publishing import Blocked, publish_branches
from piewfd.workspaces.rewriting import Step, differences
from piewfd.workspaces.workspace import (
    Workspace,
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
    authorship: Authorship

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
        is_merge: bool = False,
    ) -> bool:
        """Commit the files as `author` ends, or else between operations. Return whether the branch is fully up to date.

        A file that no command or tool call can have written counts as the author's, or else as a person's. With
        `is_merge` all do, since it is the author's work that has just been brought in.

        If the caller `is_alone` in the worktree, commits that a person has added to its branch are merged in. `is_last`
        says that its scope is ending, so nothing may be left uncommitted.
        """
        began, tip = self.authorship.before_snapshot(), self.worktree.tip
        if self.worktree.scratch and await self.workspace.repository.git.maybe("rev-parse", "HEAD") in (tip, None):
            return True  # What a check leaves behind is nobody's work.
        snapshot = await self._commit(author, is_last=is_last, even_if_empty=even_if_empty)
        self.authorship.after_snapshot(snapshot.commit, began)
        commit, blocked = await self._publish(snapshot.commit, author)
        await self._log(commit, author, blocked, is_merge=is_merge, extends_tip=[*snapshot.parents] == [tip])
        self.authorship.committed()
        left_behind = await self._keep_branches(snapshot)
        if blocked and blocked.by_hand and is_alone and (is_last or not snapshot.is_busy):
            has_nothing_new = commit == tip and blocked.is_first
            blocked = await self._merge_manual_commits(blocked, blocked.by_hand, has_nothing_new=has_nothing_new)
            snapshot = replace(snapshot, commit=self.worktree.tip, head=self.worktree.tip)
        self.save(snapshot)
        await self._warn(snapshot, blocked, left_behind, is_last=is_last)
        return not (snapshot.is_busy or left_behind or blocked)

    async def take_snapshot(self, author: OperationRequested) -> Snapshot:
        """Make a commit of the files that no branch has, and leave the state of git alone."""
        repository, began = await without_setup(self.workspace.repository), self.authorship.before_snapshot()
        snapshot = await committing.snapshot(repository, message_for(self.run, author), self.worktree.tip)
        self.authorship.after_snapshot(snapshot.commit, began)
        return snapshot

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
        await self.record(request, is_merge=True)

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
        await self.record(None, is_merge=True)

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

    async def _log(
        self,
        commit: str,
        author: OperationRequested | None,
        blocked: Blocked | None,
        *,
        is_merge: bool,
        extends_tip: bool,
    ) -> None:
        worktree, journal = self.worktree, self.run.journal
        if commit == worktree.tip:
            return
        repository = await without_setup(self.workspace.repository)
        changes = await logged_changes(repository.git, worktree.tip, commit)
        files, path = changes["files"], author.path if author else None
        by_default: Authors = ((path,),) if path and (is_merge or self.run.state.operations[path].is_work) else ()
        shares = {by_default: files} if is_merge else await self._attribute(files, by_default)
        journal.append(
            events.WorktreeCommitted(
                name=worktree.name,
                path=path,
                previous=worktree.tip,
                commit=commit,
                changes=journal.pack(changes),
                pending=bool(blocked),
                shares=await self._logged_shares(shares, changes),
                start=None if extends_tip or worktree.scratch else await new_start(self.run, self.workspace, commit),
            )
        )
        if author and (forced := [each for each in files if repository.is_unrecorded(each)]):
            self.run.warn(f"A command has committed files of the set-up to {worktree.branch}: {name_list(forced)}")

    async def _attribute(self, files: list[str], by_default: Authors) -> dict[Authors, list[str]]:
        """Group a commit's files by their authors. Git is asked only if there can be several."""
        writers, steps = self.authorship.operations, self.authorship.steps(self.worktree.tip)
        if len(writers) < 2:
            return {(tuple(writers),) if writers else by_default: files}
        try:
            compared = await differences(self.workspace.repository.git, steps)
        except WorkflowError:  # a command has pruned the snapshots
            return {(tuple(sorted(writers)),): files}
        shares = self.authorship.attribute(files, [compared[step] for step in steps])
        if unclaimed := shares.pop((), None):
            shares.setdefault(by_default, []).extend(unclaimed)
        return shares

    async def _logged_shares(self, shares: dict[Authors, list[str]], changes: dict[str, Json]) -> list[Share]:
        def others(authors: Authors) -> dict[str, Json]:
            in_doubt = sorted({path for group in authors if len(group) > 1 for path in group})
            return {"sharedWith": [self.run.state.operations[path].caption for path in in_doubt]} if in_doubt else {}

        if len(shares) == 1 and not others(only := next(iter(shares))):
            return [Share(list(map(list, only)))] if only else []
        patches = await anyio.to_thread.run_sync(split_among, logged_patch(changes), list(shares.values()))
        return [
            Share(list(map(list, authors)), self.run.journal.pack(as_logged(files, patch) | others(authors)))
            for (authors, files), patch in zip(shares.items(), patches, strict=True)
            if authors
        ]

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
        await self._log(commit, None, still_blocked, is_merge=True, extends_tip=False)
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


async def new_start(run: RunContext, workspace: Workspace, commit: str) -> NewStart | None:
    """Describe the worktree's own work at a published commit, if that starts elsewhere than it does at the tip.

    This is settled now because later the user's branch may have the work itself, or the commits may be gone.
    """
    worktree, git = run.state.worktrees[workspace.worktree.name], workspace.origin.git
    lent = [worktree.lent_at] if worktree.lent_at and not run.state.created.lands else []
    try:
        before, after = await bases_around(worktree, workspace, (worktree.tip, commit))
        if before == after and (worktree.base in after or await git.is_ancestor(worktree.tip, commit)):
            return None
        start = await start_of_changes(git, worktree, commit, after, lent)
        changes = await logged_changes(git, start, commit)
    except WorkflowError as error:
        if error.code != Code.WORKTREE_FAILED:
            raise
        run.warn(
            f"The diff of {worktree.name!r} may include what a rebase or a merge brought in. {error.failure.message}"
        )
        return None
    return NewStart(start, after, run.journal.pack(changes))


async def bases_around(worktree: Worktree, workspace: Workspace, step: Step) -> list[list[str]]:
    """List the commits that the worktree's own work builds on, before a step and after it."""
    git, branches = workspace.repository.git, (worktree.launch_branch, worktree.started_from)
    upstream = [*await upstream_commits(workspace.origin.git, branches), *await fetched_commits(git, branches)]
    return [await bases_of(git, worktree, each, upstream) for each in step]


async def logged_changes(git: Git, previous: str, commit: str) -> dict[str, Json]:
    """Return the files that a commit changes and its patch, in the form that the log stores."""
    difference = ("diff-tree", "-r", previous, commit)
    files = (await git(*difference, "--name-only", "-z")).split("\0")[:-1]
    try:
        patch = await replace(git, limit=VALUE_LIMIT).bytes(*difference, "--patch", "--binary", "--full-index")
    except WorkflowError:  # it is over the limit
        return as_logged(files, None)
    return as_logged(files, bytes(patch))
