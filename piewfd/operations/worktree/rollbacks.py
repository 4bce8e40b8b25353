"""Reverts and restores some of a worktree's files for a retry. Each move is logged before it touches a file."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import anyio

from piewf_protocol import events
from piewf_protocol.events import Rollback
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.recording import bases_around, logged_changes, new_start
from piewfd.system.concurrency import with_retries
from piewfd.system.files import name_list
from piewfd.workspaces.committing import snapshot
from piewfd.workspaces.exclusions import without_setup
from piewfd.workspaces.moving import move_files
from piewfd.workspaces.rewriting import Step, differences, history_without, reapply, tree_with
from piewfd.workspaces.workspace import Workspace, abandon_work_in_progress


class FileRevert(NamedTuple):
    """One change to one file."""

    file: str
    commit: str
    """The commit that first made it, by which the log knows it."""
    step: Step
    """The commits between which it was last applied."""


class Reversal(NamedTuple):
    changes: list[FileRevert]
    """Oldest first."""
    discarded: list[str]
    """The paths of their authors."""


class Restoration(NamedTuple):
    """Some of the files of an earlier commit, to be changed in the same way again."""

    step: Step
    required: list[str]
    optional: list[str]
    """Those to leave out if they have changed since."""
    may_merge: bool


@dataclass(frozen=True)
class Mover:
    """Plans and carries out moves in one locked worktree, whose files have just been committed."""

    run: RunContext
    workspace: Workspace

    @property
    def _tip(self) -> str:
        return self.run.state.worktrees[self.workspace.worktree.name].tip

    async def plan_reversal(self, reversal: Reversal) -> Rollback | None:
        """Plan a move to the same history without those changes."""
        if not reversal.changes:
            return None
        repository = self.workspace.repository
        compared = await differences(repository.git, (each.step for each in reversal.changes))
        # A change that was restored where its result stood already has made no difference.
        made = (each for each in reversed(reversal.changes) if each.file in compared[each.step])
        versions = {each.file: compared[each.step][each.file][0] for each in made}
        tree = await tree_with(repository, self._tip, versions.values())
        base = self.run.state.worktrees[self.workspace.worktree.name].base
        rewritten = await history_without(repository.git, base, self._tip, versions)
        # A command that has reset or rebased the branch may have left those versions out of its history.
        message = f"Revert the work that a retry discards\n\nWorkflow-Run: {self.run.state.run_id}"
        commit = await self._commit_of(tree, message, parent=rewritten, preferred=rewritten)
        reverted: dict[str, list[str]] = {}
        for each in reversal.changes:
            reverted.setdefault(each.commit, []).append(each.file)
        return await self._plan(commit, reversal.discarded, reverted=reverted)

    async def plan_restoration(self, restoration: Restoration) -> Rollback | None:
        """Plan a fast-forward to the earlier commit if that will do, and else a copy. Return None if it conflicts."""
        repository, (step, required, optional, may_merge) = self.workspace.repository, restoration
        if not await repository.git.is_complete(step[1], self._tip):  # its backup has been deleted
            return None
        tree, files = await reapply(repository, self._tip, step, [*required, *optional], may_merge=may_merge)
        if not set(files).issuperset(required):
            return None
        message = await repository.git("show", "--no-patch", "--no-show-signature", "--format=%B", step[1])
        original = step[1] if await repository.git.is_ancestor(self._tip, step[1]) else self._tip
        commit = await self._commit_of(tree, message, parent=self._tip, preferred=original)
        if commit not in (step[1], self._tip) and (merged := await self._brought_in(step, files)):
            commit = await repository.git.commit_tree(tree, [self._tip, *merged], message)
        return await self._plan(commit, [], restored={step[1]: files})

    async def _brought_in(self, step: Step, files: list[str]) -> list[str]:
        """List the commits that a rebase or a merge in `step` brought in, if `files` are all that it changed.

        A copy of the step must have them in its history too, or their changes would pass for the worktree's own.
        """
        git, worktree = self.workspace.repository.git, self.run.state.worktrees[self.workspace.worktree.name]
        if await git("rev-parse", f"{step[1]}^@") == step[0]:
            return []
        before, after = await bases_around(worktree, self.workspace, step)
        is_whole = (await differences(git, [step]))[step].keys() <= set(files)
        return [each for each in after if each not in before] if is_whole else []

    async def _commit_of(self, tree: str, message: str, *, parent: str, preferred: str) -> str:
        """Return a commit that has that tree, which is a new one only if neither of those two has it."""
        git, known = self.workspace.repository.git, [preferred, parent]
        same = (commit for commit, its in zip(known, await git.trees(*known), strict=True) if its == tree)
        return next(same, None) or await git.commit_tree(tree, [parent], message)

    async def _plan(self, commit: str, discarded: list[str], **listed: dict[str, list[str]]) -> Rollback:
        await self.workspace.publisher.send(commit, self._tip)
        changes = await logged_changes(self.workspace.repository.git, self._tip, commit)
        start = await new_start(self.run, self.workspace, commit)
        return Rollback(self.workspace.worktree.name, commit, discarded, self.run.journal.pack(changes | listed), start)

    async def carry_out(self, rollback: Rollback, *, is_alone: bool) -> None:
        """Back up what would be lost, and move the files and the branch. It can be done again after a crash."""
        workspace, tip = self.workspace, self._tip
        repository, publisher, name = await without_setup(workspace.repository), workspace.publisher, rollback.worktree
        held = (await snapshot(repository, "Keep the edits that a retry rolls back", tip)).commit if is_alone else tip
        branch = (await workspace.origin.branches(workspace.worktree.branch)).get(workspace.worktree.branch)
        only_adds = rollback.changes and not rollback.discarded and held == tip
        backup = None if only_adds else await self._back_up(held, branch.commit if branch else tip)
        if is_alone:
            await abandon_work_in_progress(repository)
            await repository.git("reset", "--quiet", held)
        # Another operation's git may hold the index for a moment.
        places = await with_retries(partial(move_files, repository, (held, rollback.commit)), 0.1)
        if names := [str(each.relative_to(repository.sidecar.set_aside)) for each in places]:
            self.run.warn(
                f"A rollback has taken files out of the worktree {name!r} that no commit has: {name_list(names)}. "
                f"They are kept in {repository.sidecar.set_aside}"
            )
        await anyio.Path(workspace.worktree.cwd).mkdir(parents=True, exist_ok=True)  # Git removes empty folders.
        if branch and backup:
            if await publisher.has_user_commits(branch, tip, held):
                await anyio.to_thread.run_sync(repository.sidecar.added_by_hand.add, branch.commit)
            await anyio.to_thread.run_sync(repository.sidecar.replaceable.add, branch.commit)
        blocked = await publisher.publish(rollback.commit, tip)
        self.run.journal.append(
            events.WorktreeRolledBack(
                name=name, commit=rollback.commit, backup=backup, discarded=rollback.discarded, pending=bool(blocked)
            )
        )

    async def _back_up(self, held: str, published: str) -> str:
        """Keep the files as they are, and the tip and the branch if those have more. Return the first one's ref."""
        git, backup = self.workspace.repository.git, await self.workspace.back_up(held)
        for commit in {self._tip, published} - {held}:
            if await git.has_commit(commit) and not await git.is_ancestor(commit, held):
                await self.workspace.back_up(commit)
        return backup
