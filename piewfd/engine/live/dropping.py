"""Drops worktrees: removes their folders and their refs, and keeps the log.

The sidecar is marked first and removed last. After a crash in between, the next drop goes on from there, and a run that
needs the worktree knows that it was not lost.
"""

import os
import shlex
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from piewf_protocol import events
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Event, Worktree
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.live.sharing import Runs, Sharers
from piewfd.engine.services import Services
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.process_tags import git_tag_of, process_tag_of
from piewfd.operations.worktree.checkouts import is_mentioned
from piewfd.sandbox.confinement import SandboxPolicy
from piewfd.system.files import name_list, sync_files
from piewfd.system.processes import PROCESS_TAG, running_tags, sweep
from piewfd.views.diff.patches import logged_patch
from piewfd.workspaces import dropping
from piewfd.workspaces.deletion import unrecorded_work
from piewfd.workspaces.dropping import Ref
from piewfd.workspaces.exclusions import has_changed_since_setup
from piewfd.workspaces.git import Git
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.sidecar import Sidecar
from piewfd.workspaces.workspace import repository_of

_AT_ONCE = 4


@dataclass
class Verdict:
    """What stands in the way of dropping one worktree, and what would go with it."""

    users: list[str] = field(default_factory=list)
    """The short IDs of the runs that are at work in it. No force overrules them."""
    losses: list[str] = field(default_factory=list)
    refs: list[Ref] = field(default_factory=list)
    process_tags: set[str] = field(default_factory=set)

    @property
    def reasons(self) -> list[str]:
        return [*(f"the run {each} is at work in it" for each in self.users), *self.losses]

    def explain(self, run: RunState, name: str) -> str | None:
        """Say why the worktree is kept, if it is, and what to do next."""
        if self.users:
            advice = f"Wait for that, or end it: piewfctl stop {self.users[0]}"
        else:
            force = shlex.join(["piewfctl", "drop", run.short_id, f"@{name}", "--force"])
            advice = f"Its folder is {run.worktrees[name].root}. Keep what you want, and drop the rest with: {force}"
        return f"{'; '.join(self.reasons)}. {advice}" if self.reasons else None


class Dropper:
    """Drops one run's worktrees, whether the run is live or not. Make a new one for each occasion."""

    def __init__(
        self, run: StoredRun, env: Mapping[str, str], runs: Runs, services: Services, caller: Operation | None = None
    ) -> None:
        """`caller` is the run's operation that asks, if one does."""
        self._run, self._state, self._runs, self._services, self._caller = run, run.state, runs, services, caller
        self._env = {**env, PROCESS_TAG: git_tag_of(run.state)}
        self._logs: dict[str, list[Event]] = {}
        self._reading = anyio.Lock()

    async def drop(self, names: Iterable[str], *, force: bool = False) -> dict[str, Verdict]:
        """Drop each of those worktrees, unless its verdict has `reasons`. A scratch one needs no force."""
        return await self._drop([self._state.worktrees[name] for name in names], force=force)

    async def drop_scratch(self) -> None:
        await self._drop([each for each in self._state.worktrees.values() if each.scratch])

    async def drop_finished(self, result: str | None = None) -> None:
        """Drop the worktrees that have landed and, given a completed run's result, its own that changed nothing."""
        worktrees = [each for each in self._state.worktrees.values() if not each.scratch]
        landed = [each for each in worktrees if each.landed and each.latest == each.tip]
        unchanged = [
            each
            for each in (worktrees if result is not None else ())
            if each.tip == each.base and each.owner in self._run.lineage_ids and not is_mentioned(each, result or "")
        ]
        await self._drop(landed)
        await self._drop(unchanged, is_unasked=True)

    async def _drop(
        self, wanted: list[Worktree], *, force: bool = False, is_unasked: bool = False
    ) -> dict[str, Verdict]:
        verdicts = {each.name: Verdict() for each in wanted}
        if wanted and not force:
            wanted = await anyio.to_thread.run_sync(list, filter(_has_remains, wanted))
        if not wanted:
            return verdicts
        # A run may hold a worktree's lock for as long as its set-up takes, so this is asked before waiting too.
        free = self._without_users(wanted, await Sharers.find(self._runs, self._run, wanted), verdicts)
        async with AsyncExitStack() as held:
            for root in sorted(each.root for each in free):
                await held.enter_async_context(self._services.git_locks.on(root))
            sharers = await held.enter_async_context(Sharers.locked(self._runs, self._run, free))
            free = self._without_users(free, sharers, verdicts)
            origin = await self._examine_all(free, sharers, verdicts, force=force, is_unasked=is_unasked)
            free = self._without_users(free, sharers, verdicts)
            if going := {each.name: verdicts[each.name] for each in free if not verdicts[each.name].reasons}:
                with anyio.CancelScope(shield=True):
                    await self._remove(going, origin)
                await sharers.log([events.WorktreeDropped(name=name) for name in going])
                await self._services.trash.put([Sidecar.of(each.root).folder for each in free if each.name in going])
        return verdicts

    def _without_users(
        self, worktrees: list[Worktree], sharers: Sharers, verdicts: dict[str, Verdict]
    ) -> list[Worktree]:
        for worktree in (each for each in worktrees if not each.scratch):
            own = [self._state.short_id] if self._is_in_use(worktree.name) else []
            verdicts[worktree.name].users = own + sharers.others_at_work(worktree.name)
        return [each for each in worktrees if not verdicts[each.name].users]

    def _is_in_use(self, name: str) -> bool:
        run = self._state
        if self._caller is None:  # the run is ending, or has ended
            return False
        asking = {each.path for each in (self._caller, *run.ancestors(self._caller))}
        return any(each.worktree == name and path not in asking for path, each in run.unsettled.items())

    # Finding what would be lost

    async def _examine_all(
        self,
        worktrees: list[Worktree],
        sharers: Sharers,
        verdicts: dict[str, Verdict],
        *,
        force: bool,
        is_unasked: bool,
    ) -> Origin | None:
        """Fill in the verdicts, and return the user's repository unless git cannot read it."""
        origin, refs, failure, limit = None, {}, None, anyio.Semaphore(_AT_ONCE)
        if not worktrees:
            return None
        try:
            git = Git(self._state.checkout_of(worktrees[0]), self._env)
            origin = await Origin.locate(git, self._services.git_locks, is_sandboxed=self._sandbox.is_on)
            known = {each.name: each for run in sharers.others.values() for each in run.state.worktrees.values()}
            refs = await dropping.refs_of(origin, (known | self._state.worktrees).values())
        except WorkflowError as error:
            failure = error

        async def examine(worktree: Worktree, verdict: Verdict) -> None:
            runs = sharers.of(worktree.name)
            try:
                await self._find_processes(worktree, runs, verdict)
                if failure:
                    raise failure
                await self._sort_refs(worktree, refs[worktree.name], runs, verdict)
                if origin and not (force or worktree.scratch):
                    verdict.losses += await self._lost_commits(worktree, verdict.refs, runs, is_unasked=is_unasked)
                    verdict.losses += await self._lost_files(worktree, origin, is_unasked=is_unasked)
            except (WorkflowError, OSError, RecursionError) as error:
                cause = error.failure.message if isinstance(error, WorkflowError) else str(error)
                verdict.losses.append(f"git cannot tell what it holds ({cause.strip().splitlines()[-1]})")
            finally:
                limit.release()
            if force or worktree.scratch:
                verdict.losses.clear()

        async with anyio.create_task_group() as tasks:
            for worktree in worktrees:
                await limit.acquire()
                tasks.start_soon(examine, worktree, verdicts[worktree.name])
        return origin

    @property
    def _sandbox(self) -> SandboxPolicy:
        return SandboxPolicy.of(self._state.created, self._env, self._services.daemon_paths)

    async def _find_processes(self, worktree: Worktree, runs: list[StoredRun], verdict: Verdict) -> None:
        kept = {
            process_tag_of(run.state, each): each.title
            for run in runs
            for each in run.state.operations.values()
            if each.command.keep_alive and each.worktree == worktree.name
        }
        verdict.process_tags = await running_tags(kept.__contains__) if kept else set()
        verdict.losses += (f"`{kept[tag]}` has processes that are kept alive" for tag in sorted(verdict.process_tags))

    async def _sort_refs(self, worktree: Worktree, refs: list[Ref], runs: list[StoredRun], verdict: Verdict) -> None:
        """Choose the refs to delete. A landed commit may refer to a submodule's, so the only ref to those stays."""
        has_landed = bool(_landed_tips(worktree.name, runs))
        for ref in refs:
            if ref.is_checked_out:
                verdict.losses.append(f"you have {ref.title} checked out")
            elif not (ref.is_of_submodule and has_landed and await ref.commits_beyond(worktree.owner, ())):
                verdict.refs.append(ref)

    async def _lost_commits(
        self, worktree: Worktree, refs: list[Ref], runs: list[StoredRun], *, is_unasked: bool
    ) -> list[str]:
        """Describe the commits that no log has. If nobody has asked for the drop, a log is not enough."""
        safe = {worktree.base, *_landed_tips(worktree.name, runs)}
        if not (refs := [each for each in refs if each.commit not in safe]):
            return []
        logged = {} if is_unasked else await self._logged_commits(worktree.name, runs)
        found = [work for ref in refs if (work := await dropping.unlogged_work(ref, worktree, {*safe, *logged}))]
        if worktree.landed and not found:  # The log may have them, but whoever drops it takes all for landed.
            for ref in (each for each in refs if each.name == f"refs/heads/{worktree.branch}"):
                if await ref.commits_beyond(worktree.owner, safe):
                    found.append(f"{ref.title} has later work of another run, which has not landed")
        too_large = list[str]()
        for commit in {each for ref in refs for each in await ref.commits_beyond(worktree.owner, safe)} & logged.keys():
            run, payload = logged[commit]
            if logged_patch(changes := await run.journal.read(payload, dict)) is None:
                too_large += changes["files"]
        if too_large:
            found.append(f"its changes to {name_list(sorted(set(too_large)))} are too large for the log")
        return found

    async def _logged_commits(self, name: str, runs: list[StoredRun]) -> dict[str, tuple[StoredRun, events.Payload]]:
        """Return the worktree's commits, the rolled-back ones too, each with a run that has its patch."""
        found = {}
        for run in runs:
            async with self._reading:
                if run.state.run_id not in self._logs:
                    self._logs[run.state.run_id] = [each for each in await run.events() if isinstance(each, _Move)]
            for event in self._logs[run.state.run_id]:
                if isinstance(event, events.WorktreeCommitted) and event.name == name:
                    found[event.commit] = run, event.changes
                elif isinstance(event, events.RollbackPlanned) and (move := event.rollback).worktree == name:
                    found |= {move.commit: (run, move.changes)} if move.changes else {}
        return found

    async def _lost_files(self, worktree: Worktree, origin: Origin, *, is_unasked: bool) -> list[str]:
        git = origin.git.in_sandbox(await self._sandbox.of_git(worktree.root, origin.common))
        repository = repository_of(worktree, origin, git)
        found = await unrecorded_work(repository, worktree.tip, self._state.created.at, counts_builds=is_unasked)
        # A retry would reuse the command that did so, and then find its effects gone.
        if is_unasked and not found and await has_changed_since_setup(repository):
            found.append("a command has prepared it for later ones")
        return found

    # Removing

    async def _remove(self, going: dict[str, Verdict], origin: Origin | None) -> None:
        worktrees = [self._state.worktrees[name] for name in going]

        def prepare() -> None:
            for worktree in worktrees:
                if (sidecar := Sidecar.of(worktree.root)).folder.exists():
                    sidecar.dropping.touch()
                if origin:
                    origin.unlink_worktree(Path(worktree.root))
                    origin.remove_locks(worktree.branch)
            sync_files(*(Sidecar.of(each.root).folder for each in worktrees))

        if tags := {tag for each in going.values() for tag in each.process_tags}:
            await sweep(tags.__contains__)
        await anyio.to_thread.run_sync(prepare)
        await dropping.remove([ref for each in going.values() for ref in each.refs])
        await self._services.trash.put([Path(each.root) for each in worktrees])


_Move = events.WorktreeCommitted | events.RollbackPlanned


def _landed_tips(name: str, runs: Iterable[StoredRun]) -> set[str]:
    return dropping.landed_tips(each.state.worktrees[name] for each in runs)


def _has_remains(worktree: Worktree) -> bool:
    """Tell whether anything is left to do. This blocks."""
    return not worktree.dropped or os.path.lexists(Sidecar.of(worktree.root).folder)
