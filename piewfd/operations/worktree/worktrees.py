"""Manages a run's worktrees. Each operation's edits are committed before its outcome is logged."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
import msgspec
from anyio.lowlevel import checkpoint

from piewf_protocol.base import Message
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Rollback, RollbackPlanned, Worktree, WorktreeRestarted, WorktreeStart
from piewf_protocol.graph import ShellCommand
from piewfd.model.operation import Operation
from piewfd.operations.context import OperationContext
from piewfd.operations.process_tags import git_tag_of
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.checkouts import (
    Announce,
    Checkouts,
    WorktreeLost,
    address_for,
    is_mentioned,
    provide_dependencies,
    repeat_setup,
    run_setup,
)
from piewfd.operations.worktree.launch_folder import LaunchFolder
from piewfd.operations.worktree.recording import Committer
from piewfd.operations.worktree.rollbacks import Mover, Restoration, Reversal
from piewfd.operations.worktree.writers import Writers
from piewfd.settings.options import Text
from piewfd.system.concurrency import Locks
from piewfd.system.files import printable
from piewfd.system.processes import sweep
from piewfd.workspaces.committing import snapshot
from piewfd.workspaces.exclusions import irreplaceable_files, without_setup
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.publishing import refresh_refs
from piewfd.workspaces.rewriting import differences
from piewfd.workspaces.staging import read_status
from piewfd.workspaces.workspace import Workspace

_FRESH_SECONDS = 0.25


class WorktreeOptions(Message, frozen=True, forbid_unknown_fields=True):
    """How a worktree is made. A script can give only `base`."""

    base: Text | None = None
    preparation: list[ShellCommand] = []
    excluded: list[str] = []
    author_name: str | None = None
    author_email: str | None = None
    scratch: bool = False


class _Recorded(NamedTuple):
    """When a worktree was last found with nothing left to record."""

    time: float
    seq: int


class Worktrees:
    """Opens a run's worktrees, prepares them for each operation, and commits, merges or rolls back their files."""

    def __init__(self, run: RunContext, locks: Locks, announce: Announce) -> None:
        self._run, self._state = run, run.state
        self._checkouts = Checkouts(run, locks, announce)
        self.launch_folder = LaunchFolder(run, locks)
        self.writers = Writers(run.state)
        self._recorded: dict[str, _Recorded] = {}
        self._tips_seen: dict[str, int] = {}
        self._about_to_start: set[str] = set()

    async def restore(self) -> None:
        """Create a fork's copies and repair damaged worktrees. Call it before the program receives any outcome."""
        if any(not each.checked_out for each in self._state.worktrees.values()):
            await sweep(git_tag_of(self._state).__eq__)  # a killed daemon's git may still be writing there
        await self._checkouts.restore_all()

    async def restore_mentioned(self, request: object) -> None:
        """Check out each dropped worktree whose path or branch is in an operation's request."""
        if dropped := [each for each in self._state.worktrees.values() if each.dropped and not each.scratch]:
            text = msgspec.json.encode(request).decode()
            for worktree in (each for each in dropped if is_mentioned(each, text)):
                with suppress(WorkflowError):  # a mention is not yet a need
                    async with self._checkouts.locked(worktree.name):
                        pass

    async def open(self, context: OperationContext, name: str, options: WorktreeOptions) -> Worktree:
        """Return the worktree of that name, which is created and set up if need be."""
        is_new = await self._create(name, options)
        worktree = self._state.worktrees[name]
        if options.base not in (None, worktree.started_from, worktree.base):
            await self.launch_folder.start_of_worktree(options.base)  # it may not exist at all
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"The worktree {name!r} exists already, and did not start from {options.base!r}. Give it another name.",
            )
        async with self._checkouts.locked(name) as workspace:
            await self._provide_dependencies(workspace)
            await self._set_up(context, workspace)
        if is_new:
            self._note_recorded(name)
            self._tips_seen[name] = self._other_tips(name)
        return worktree

    async def origin_of(self, name: str) -> Origin:
        """Return the user's repository, which that worktree borrows from."""
        return await self._checkouts.origin_of(self._state.worktrees[name])

    async def _create(self, name: str, options: WorktreeOptions) -> bool:
        """Make the worktree unless it exists, and return whether it is new."""
        if name in self._state.worktrees:
            return False
        origin, base = await self.launch_folder.start_of_worktree(options.base)
        address = address_for(name, self._state.run_id, self._run.journal.directory)
        worktree = Worktree(
            name=name,
            owner=self._state.run_id,
            root=address.root,
            cwd=str(Path(address.root, origin.prefix)),
            branch=address.branch,
            base=base.commit,
            tip=base.commit,
            snapshot=base.commit != base.head,
            ready=not (self._state.config.settings.worktree_setup or options.preparation),
            preparation=options.preparation,
            excluded=options.excluded,
            author_name=options.author_name,
            author_email=options.author_email,
            started_from=options.base,
            launch_branch=base.branch or (checkout.branch if (checkout := self._state.created.checkout) else None),
            scratch=options.scratch,
        )
        return await self._checkouts.create(worktree)

    async def _provide_dependencies(self, workspace: Workspace) -> None:
        if not workspace.worktree.provided:
            inventory = await self.launch_folder.inventory(workspace.origin)
            await provide_dependencies(self._run, workspace.repository, workspace.worktree, inventory)

    async def _set_up(self, context: OperationContext, workspace: Workspace) -> None:
        """Run what remains of the set-up. A fork's copy is set up only once it has work, since most never do."""
        worktree = self._state.worktrees[workspace.worktree.name]
        # The prepare steps may need what such an operation does.
        is_too_early = context.operation.policy.before_preparation
        if worktree.ready or (is_too_early and not self._state.config.settings.worktree_setup):
            return
        await anyio.Path(workspace.repository.sidecar.setup_begun).touch()
        if context.operation.request.kind == "worktree" and not worktree.preparation:
            await run_setup(context, workspace.repository, worktree.name)
        else:
            await repeat_setup(context, workspace.repository, worktree)

    # Around each operation

    async def prepare(self, context: OperationContext) -> None:
        """Get the worktree ready for an operation: sound, set up, and with the latest refs."""
        worktree = self._worktree_of(context.operation)
        name = worktree.name
        is_ready = worktree.ready and worktree.provided and self._tips_seen.get(name) == self._other_tips(name)
        may_be_gone = worktree.dropped or self._checkouts.is_locked(name)  # a drop may be under way
        if may_be_gone or not (is_ready and self._is_fresh(name)):
            await self._run.journal.durable()  # or a power cut could damage a worktree that the log calls idle
            async with self._checkouts.locked(name) as workspace:
                await self._provide_dependencies(workspace)
                if not self._is_fresh(name) and not context.operation.starts and self._is_alone(context.operation):
                    await self._commit_manual_edits(context.operation, workspace)
                await self._set_up(context, workspace)
                await self._refresh_refs(workspace)
        self._recorded.pop(name, None)
        self._about_to_start.add(context.path)
        if not context.operation.is_agent:
            await self.before_writing(context.operation)

    @contextmanager
    def in_use(self, operation: Operation) -> Iterator[None]:
        """Notice if the worktree is removed during the block, and then refuse the operation's result."""
        name = self._worktree_of(operation).name
        if operation.has_lost_edits and operation.is_agent:
            raise WorktreeLost.of_worktree(name)
        with self._checkouts.watching(name):
            yield
        if operation.has_lost_edits:
            raise WorktreeLost.of_worktree(name)

    async def before_writing(self, operation: Operation) -> None:
        """Take a snapshot before a command or an agent's tool calls, if another may have written since the last."""
        if (name := operation.worktree) is None:
            return
        authorship = self.writers.authorship[name]
        async with self.writers.turn(operation, name):
            with suppress(WorkflowError):  # the files are then only shared among more operations
                if authorship.is_unseen(besides=operation.path):
                    async with self._checkouts.locked(name, has_work=True) as workspace:
                        if authorship.is_unseen(besides=operation.path):
                            await self._committer(workspace).take_snapshot(operation.request)

    def _committer(self, workspace: Workspace) -> Committer:
        return Committer(self._run, workspace, self.writers.authorship[workspace.worktree.name])

    async def _commit_manual_edits(self, operation: Operation, workspace: Workspace) -> None:
        """Commit the edits that no operation made, such as a person's fixes, so that the next is not credited."""
        if workspace.worktree.ready or not await anyio.Path(workspace.repository.sidecar.setup_begun).exists():
            parent = self._state.parent_agent(operation.request)  # it waits, and so does not count as running
            try:
                await self._committer(workspace).record(parent.request if parent else None, is_alone=not parent)
            except WorkflowError as error:
                self.warn_of_uncommitted(operation, error)

    async def commit_after(self, operation: Operation, *, is_last: bool = False) -> None:
        """Commit an operation's edits."""
        name = self._worktree_of(operation).name
        self._recorded.pop(name, None)
        self.writers.authorship[name].end(operation.path)
        async with self._checkouts.locked(name, has_work=operation.starts > 0) as workspace:
            await self._record(operation, workspace, is_last=is_last)

    async def commit_remaining(self, operation: Operation) -> None:
        """Commit whatever is left at the end of a `withWorktree`."""
        worktree = self._worktree_of(operation)
        if not worktree.dropped and (operation.request.parent or not self._is_fresh(worktree.name)):
            await self.commit_after(operation, is_last=True)

    async def commit_unfinished(self) -> None:
        """Commit the edits of the operations that the run's end has cut off, so that no retry takes them for fixes."""
        for name, authorship in self.writers.authorship.items():
            cut_off = [
                each for path in sorted(authorship.operations) if not (each := self._state.operations[path]).outcome
            ]
            if cut_off:
                try:
                    async with self._checkouts.locked(name) as workspace:
                        await self._committer(workspace).record(cut_off[0].request)
                except WorkflowError as error:
                    self._run.warn(f"Edits in the worktree {name!r} are not committed: {error.failure.message}")

    async def _record(self, operation: Operation, workspace: Workspace, **how: bool) -> None:
        committer, is_alone = self._committer(workspace), self._is_alone(operation)
        is_settled = await committer.record(operation.request, is_alone=is_alone, **how)
        if is_settled and is_alone and self._is_alone(operation) and not self._state.parent_agent(operation.request):
            self._note_recorded(workspace.worktree.name)

    def warn_of_uncommitted(self, operation: Operation, error: WorkflowError) -> None:
        """Warn of a failed commit, as the result is paid for. The scope's end commits again, and fails if it cannot."""
        if error.code == Code.STORAGE_FAILED:
            raise error
        self._run.warn(f"Edits in the worktree {operation.worktree!r} are not committed yet: {error.failure.message}")

    async def save_files(self, operation: Operation) -> None:
        """Snapshot the files of an agent that is between two turns, and leave its git state alone."""
        if (name := operation.worktree) is None:
            return
        async with self._checkouts.locked(name, has_work=True) as workspace:
            if self._tips_seen.get(name) != self._other_tips(name):
                await self._refresh_refs(workspace)
            committer = self._committer(workspace)
            committer.save(await committer.take_snapshot(operation.request))

    async def edited_again(self, name: str, since: str) -> list[str]:
        """List the files that were changed after the commit `since`, and have uncommitted edits on top of that."""
        async with self._checkouts.locked(name) as workspace:
            repository = await without_setup(workspace.repository)
            status = await read_status(repository.git, repository.pathspec)
            edited = [each for each in status.unstaged if not repository.is_unrecorded(each)]
            listing = ("diff-tree", "-r", "-z", "--name-only", since, "HEAD")
            changed = set(await repository.git.fields(*listing)) if edited else ()
            return [printable(each) for each in edited if each in changed]

    async def uncommitted_files(self, name: str) -> list[str]:
        """List the files that have been edited since the run recorded them, and that nobody has committed."""
        async with self._checkouts.locked(name) as workspace:
            repository, worktree = await without_setup(workspace.repository), self._state.worktrees[name]
            now = await snapshot(repository, "Compare", worktree.tip)
            known = worktree.tip if worktree.saved and worktree.saved.head == now.head else now.head
            step = known, now.commit
            return [] if known == now.commit else list((await differences(repository.git, [step]))[step])

    async def has_unrecorded_edits(self, name: str) -> bool:
        """Tell whether a worktree has moved on since it was last recorded. A person's work in it is left as it is."""
        async with self._checkouts.locked(name) as workspace:
            repository, worktree = await without_setup(workspace.repository), self._state.worktrees[name]
            status = await read_status(repository.git, repository.pathspec)
            untracked = [each for each in status.untracked if not repository.is_unrecorded(each)]
            is_edited = status.has_staged or bool(status.unstaged or untracked) or status.head != worktree.tip
            return is_edited and not worktree.saved  # In the middle of a merge, git's status shows recorded files too.

    async def _refresh_refs(self, workspace: Workspace) -> None:
        name = workspace.worktree.name
        tips = self._other_tips(name)
        try:
            await refresh_refs(workspace.publisher)
        except WorkflowError as error:  # a command's git may hold a lock, and the next operation tries again
            self._run.warn(f"The worktree {name!r} may not see the latest branches. {error.failure.message}")
        else:
            self._tips_seen[name] = tips

    def _worktree_of(self, operation: Operation) -> Worktree:
        assert operation.worktree is not None
        return self._state.worktrees[operation.worktree]

    def _other_tips(self, name: str) -> int:
        return hash(tuple(each.tip for each in self._state.worktrees.values() if each.name != name))

    def _is_alone(self, operation: Operation) -> bool:
        return self._is_idle(self._worktree_of(operation).name, besides=operation.path)

    def _is_idle(self, name: str, besides: str | None = None) -> bool:
        state = self._state
        unsettled = self._about_to_start & state.unsettled.keys()
        self._about_to_start = {path for path in unsettled if not state.unsettled[path].starts}
        others = (state.operations[path] for path in (*state.running, *self._about_to_start) if path != besides)
        return not any(each.worktree == name for each in others)

    def _note_recorded(self, name: str) -> None:
        self._recorded[name] = _Recorded(anyio.current_time(), self._state.seq)

    def _is_fresh(self, name: str) -> bool:
        """Tell whether the worktree was recorded a moment ago, with no chance since for anyone else to edit it."""
        last = self._recorded.get(name)
        if last is None or anyio.current_time() - last.time > _FRESH_SECONDS:
            return False
        return last.seq >= self._state.outside_edit_seq

    # For stages, retries and remote workers

    async def checkpoint(self, operation: Operation, *, even_if_empty: bool) -> str:
        """Commit the worktree's files at the end of a stage, and return its tip."""
        name, is_due = self._worktree_of(operation).name, even_if_empty and not operation.changes
        if is_due or not self._is_fresh(name):
            async with self._checkouts.locked(name) as workspace:
                await self._record(operation, workspace, even_if_empty=is_due)
        return self._state.worktrees[name].tip

    async def take(self, operation: Operation, commit: str) -> None:
        """Replace the worktree's files with those of a commit from another worktree."""
        async with self._checkouts.locked(self._worktree_of(operation).name) as workspace:
            committer = self._committer(workspace)
            await committer.record(None)
            await committer.take_files(commit)
            await committer.record(operation.request, is_merge=True)

    async def revert(self, worktree: str, choose: Callable[[], Awaitable[Reversal]]) -> None:
        async def plan(mover: Mover) -> Rollback | None:
            return await mover.plan_reversal(await choose())

        await self._move(worktree, plan)

    async def restore_files(self, worktree: str, restoration: Restoration) -> bool:
        return await self._move(worktree, lambda mover: mover.plan_restoration(restoration))

    async def start_of(self, worktree: str, revision: str | None) -> WorktreeStart | None:
        try:
            origin, base = await self.launch_folder.start_of_worktree(revision)
        except WorkflowError:  # opening the worktree reports it
            return None
        now = self._state.worktrees[worktree]
        if len(set(await origin.git.trees(base.commit, now.base))) == 1:
            return WorktreeStart(now.base, now.snapshot, revision)
        return WorktreeStart(base.commit, base.commit != base.head, revision)

    async def start_from(self, worktree: str, start: WorktreeStart) -> None:
        async def plan(mover: Mover) -> Rollback | None:
            return (
                Rollback(worktree, start.base, []) if await mover.workspace.origin.git.has_commit(start.base) else None
            )

        if start.base == self._state.worktrees[worktree].base or await self._move(worktree, plan):
            self._run.journal.append(WorktreeRestarted(name=worktree, start=start))

    async def has_ignored_output(self, worktree: str) -> bool:
        if self._state.worktrees[worktree].dropped:
            return False
        async with self._checkouts.locked(worktree) as workspace:
            repository = workspace.repository
            return bool(await irreplaceable_files(repository.runner, repository.root, workspace.origin.root))

    async def finish_rollbacks(self) -> None:
        for name, rollback in list(self._state.rollbacks.items()):
            async with self._checkouts.locked(name) as workspace:
                await self._carry_out(rollback, workspace)

    async def _move(self, name: str, plan: Callable[[Mover], Awaitable[Rollback | None]]) -> bool:
        async with self._checkouts.locked(name) as workspace:
            await self._provide_dependencies(workspace)
            is_idle = self._is_idle(name)
            await self._committer(workspace).record(None, is_alone=is_idle, is_last=is_idle)
            if rollback := await plan(Mover(self._run, workspace)):
                self._run.journal.append(RollbackPlanned(rollback=rollback))
                await self._carry_out(rollback, workspace)
            return rollback is not None

    async def _carry_out(self, rollback: Rollback, workspace: Workspace) -> None:
        await self._run.journal.durable()
        with self._run.grace.shield():
            await Mover(self._run, workspace).carry_out(rollback, is_alone=self._is_idle(rollback.worktree))
        await checkpoint()

    async def export(self, name: str, *, follows_launch_folder: bool) -> str:
        """Return a commit of the worktree's files for a remote worker. It is created if need be, but not set up."""
        is_new = await self._create(name, WorktreeOptions())
        async with self._checkouts.locked(name) as workspace:
            committer = self._committer(workspace)
            await committer.record(None)
            if follows_launch_folder and not is_new:
                _, base = await self.launch_folder.start_of_worktree(afresh=True)
                await committer.merge_launch_folder(base.commit)
            return committer.worktree.tip

    async def receive(
        self, operation: Operation, name: str, commit: str, branches: Mapping[str, str], submodules: Mapping[str, str]
    ) -> None:
        """Merge a remote operation's commit, and keep the branches and the submodule commits that it made."""
        async with self._checkouts.locked(name) as workspace:
            for branch, tip in branches.items():
                await workspace.publisher.keep_branch(branch, tip)
            for path, tip in submodules.items():
                await workspace.publisher.keep_submodule_commit(path, tip)
            await self._committer(workspace).merge_remote(operation, commit)
