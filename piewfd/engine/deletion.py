"""Deletes runs. It refuses a run that another depends on and, unless forced, one whose work exists nowhere else."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

import structlog

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Worktree
from piewf_protocol.results import Deletion, Summary
from piewf_protocol.settings import Retention
from piewf_protocol.states import ENDED
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.live.sharing import family_lock
from piewfd.engine.supervisor import Change, Supervisor
from piewfd.model.state import RunState
from piewfd.operations.process_tags import end_processes_of
from piewfd.operations.remote.cluster import AttemptRefs, git_error_line
from piewfd.sandbox.confinement import SandboxPolicy
from piewfd.store.index import Entry
from piewfd.system.clock import now
from piewfd.workspaces import deletion
from piewfd.workspaces.dropping import landed_tips
from piewfd.workspaces.git import Git
from piewfd.workspaces.origin import Origin
from piewfd.workspaces.workspace import repository_of

_DAY_MS = 24 * 60 * 60 * 1000

log = structlog.get_logger()


class Deleter:
    """Deletes ended runs, with their processes, worktrees and git refs. With `dry_run` it only checks that it could."""

    def __init__(
        self, supervisor: Supervisor, env: Mapping[str, str], *, force: bool = False, dry_run: bool = False
    ) -> None:
        self._supervisor = supervisor
        self._archive = supervisor.archive
        self._env = env
        self._force = force
        self._dry_run = dry_run
        self._deleted: set[str] = set()

    async def delete(self, found: Entry) -> None:
        """Delete a run with its ended landings. If any of them is refused, all stay."""
        async with self._supervisor.locks.on(family_lock(found.summary.cwd)):
            runs = [*await self._landings_of(found.summary), found.summary]
            if len(runs) > 1:
                trial = Deleter(self._supervisor, self._env, force=self._force, dry_run=True)
                await trial._refuse_if_needed(found.summary, besides={each.run_id for each in runs})
                for run in runs:
                    await trial._delete_alone(run)
            for run in runs:
                await self._delete_alone(run)

    async def _landings_of(self, run: Summary) -> list[Summary]:
        """List the run's ended landings and their retries, each before those that it needs."""
        entries = await self._archive.index.dependents_of(run.run_id)
        opened = await self._supervisor.with_dependents([run.run_id]) if entries else []
        landings = {each.state.run_id for each in opened if each.state.created.lands == run.run_id}
        ended = (each for each in entries if each.summary.run_id in landings and each.summary.state in ENDED)
        return [each.summary for each in sorted(ended, key=lambda each: -len(each.needs))]

    async def _delete_alone(self, run: Summary) -> None:
        """Delete one run. The caller holds its family's lock."""
        try:
            async with self._supervisor.lock_run(run.run_id) as record:
                await self._delete(record, run)
        except WorkflowError as error:
            if error.code != Code.RUN_DAMAGED:
                raise
            if not self._force:
                advice = f"To delete it as it is: piewfctl delete {run.run_id[:8]} --force"
                raise WorkflowError(error.code, f"{error.failure.message} {advice}") from None
            await self._refuse_if_needed(run)
            await self._remove(run, Git(run.cwd, self._env), [])
        self._deleted.add(run.run_id)

    async def prune(
        self, cwd: str, retention: Retention, spare: Callable[[Entry], bool] = lambda _: False
    ) -> list[Deletion]:
        """Delete the folder's runs that are past retention. The newest go first, so a retry goes before its source."""
        ended = [entry for entry in await self._archive.index.newest(cwd, None) if entry.summary.state in ENDED]
        ended = [entry for entry in ended if entry.summary.cwd == cwd]
        by_end = sorted((entry.summary for entry in ended), key=lambda run: -run.updated_at)
        expired = {run.run_id for run in by_end[retention.max_terminal_runs or len(by_end) :]}
        if retention.older_than_days is not None:
            expired |= {run.run_id for run in by_end if run.updated_at <= now() - retention.older_than_days * _DAY_MS}
        due = (entry for entry in ended if entry.summary.run_id in expired and not spare(entry))
        return [await self._try_to_delete(entry) for entry in due]

    async def _try_to_delete(self, found: Entry) -> Deletion:
        run = found.summary
        try:
            async with self._supervisor.locks.on(family_lock(run.cwd)):
                await self._delete_alone(run)  # a landing has an age of its own, and may be awaited
        except WorkflowError as error:
            return Deletion(run.run_id, run.workflow_name, deleted=False, reason=error.failure.message)
        return Deletion(run.run_id, run.workflow_name, deleted=True)

    async def _delete(self, record: StoredRun, run: Summary) -> None:
        state = record.state
        if state.state not in ENDED:
            raise WorkflowError(
                Code.INVALID_STATE, f"The run is {state.state}. End it first: piewfctl stop {state.short_id}"
            )
        await self._supervisor.wait_until_inactive(record)
        await self._refuse_if_needed(run)
        checkout = state.created.checkout  # the launch folder itself may have been renamed since
        own = [worktree for worktree in state.worktrees.values() if worktree.owner == state.run_id]
        git = Git(state.checkout_of(own[0]) if own else checkout.root if checkout else run.cwd, self._env)
        if not self._force and not all(each.scratch for each in own):
            await self._refuse_if_only_copy(state, git, own)
        if not self._dry_run:
            await self._clear_remotes(state, git)
        await self._remove(run, git, [worktree.root for worktree in own])

    async def _refuse_if_only_copy(self, state: RunState, git: Git, worktrees: list[Worktree]) -> None:
        """Refuse if any work would be lost for good. The message names all of it, since `--force` drops all."""
        services, force = self._supervisor.services, f"piewfctl delete {state.short_id} --force"
        confinement = SandboxPolicy.of(state.created, self._env, services.daemon_paths)
        try:
            origin = await Origin.locate(git, services.git_locks, is_sandboxed=confinement.is_on)
            safe = landed_tips(worktrees) | {each.tip for each in worktrees if each.scratch}
            work = await deletion.unmerged_work(origin, state.run_id, worktrees, safe)
            for worktree in (each for each in worktrees if not each.scratch):
                confined = git.in_sandbox(await confinement.of_git(worktree.root, origin.common))
                repository = repository_of(worktree, origin, confined)
                work += await deletion.unrecorded_work(
                    repository, worktree.tip, state.created.at, counts_builds=not worktree.landed
                )
            work += await deletion.stray_files(worktrees)
        except (WorkflowError, OSError) as error:
            cause = error.failure.message if isinstance(error, WorkflowError) else str(error)
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"The run may hold work that exists nowhere else, and git cannot tell. To delete it anyway: {force}\n"
                + cause,
            ) from None
        if work:
            folder = Path(worktrees[0].root).parents[1]
            raise WorkflowError(
                Code.WORKTREE_FAILED,
                f"The run holds work that exists nowhere else: {'; '.join(work)}. Its folder is {folder}. "
                f"Land or move out what you want, and drop the rest with: {force}",
            )

    async def _clear_remotes(self, state: RunState, git: Git) -> None:
        for remote in {each.remote.dispatch.remote for each in state.operations.values() if each.remote}:
            try:
                await AttemptRefs(git, remote, state.run_id).clear()
            except WorkflowError as error:
                if not self._force:
                    advice = f"To delete it and leave them there: piewfctl delete {state.short_id} --force"
                    message = f"The run's refs cannot be removed from {remote}. {advice}\n{git_error_line(error)}"
                    raise WorkflowError(error.code, message) from None

    async def _refuse_if_needed(self, run: Summary, besides: Collection[str] = ()) -> None:
        dependents = [entry.summary.run_id for entry in await self._archive.index.dependents_of(run.run_id)]
        if remaining := [run_id[:8] for run_id in dependents if run_id not in {*self._deleted, *besides}]:
            raise WorkflowError(
                Code.INVALID_STATE,
                f"The run's results or worktrees are used by {', '.join(remaining)}. Delete each of those first.",
            )

    async def _remove(self, run: Summary, git: Git, worktrees: list[str]) -> None:
        if not self._dry_run:
            await end_processes_of(run.run_id, kept_too=True)
            with suppress(WorkflowError):  # the repository may be gone
                origin = await Origin.locate(git, self._supervisor.services.git_locks)
                await deletion.remove_refs(origin, run.run_id, worktrees)
            await self._archive.remove(run)
            change = Change(run.run_id, Path(run.run_directory), since=0, deleted=True)
            self._supervisor.notify_watchers(run.session_id, change)
            log.info("run deleted", run=run.run_id)


async def apply_retention(supervisor: Supervisor, record: StoredRun, env: Mapping[str, str]) -> None:
    """Prune the launch folder's runs by the `retention` setting, after this run has ended."""
    created = record.state.created

    def may_be_awaited(run: Entry) -> bool:
        """Tell whether its session is yet to be notified, or it ended during this run and a client may wait for it."""
        return run.unacknowledged or run.summary.updated_at > created.at

    if (retention := record.state.config.settings.retention) != Retention():
        for run in await Deleter(supervisor, env).prune(created.cwd, retention, spare=may_be_awaited):
            if not run.deleted:
                log.info("run kept despite retention", run=run.run_id, reason=run.reason)
