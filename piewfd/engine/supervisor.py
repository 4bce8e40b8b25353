"""Owns every live run. A run is either live here or inactive on disk, and has one writer either way."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio
import structlog
from anyio.abc import TaskGroup

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event
from piewf_protocol.states import ENDED, INACTIVE
from piewfd.engine.archive.archive import Archive
from piewfd.engine.archive.record import StoredRun, read_events
from piewfd.engine.launch.context import catalog_for
from piewfd.engine.launch.draft import NewRun
from piewfd.engine.launch.language import Languages
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.live.run import Run, final_events
from piewfd.engine.live.sharing import announce_restoration
from piewfd.engine.power_cut import rewind
from piewfd.engine.services import Services
from piewfd.harnesses.catalog import Catalog
from piewfd.operations.process_tags import end_leftovers, end_processes_of, end_unfinished_processes
from piewfd.operations.remote.dispatch import RemoteDispatcher
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.store.environments import Environments
from piewfd.store.index import Entry
from piewfd.system.concurrency import Locks
from piewfd.views.notices.notify import NotifyTracker

log = structlog.get_logger()


class Change(NamedTuple):
    """Tells a watcher that a run has started, or has changed while inactive."""

    run_id: str
    directory: Path
    since: int
    """The `seq` of its last event before that."""
    deleted: bool = False


class Supervisor:
    """Creates, recovers, resumes and stops runs, and gives others access to their state."""

    def __init__(
        self, tasks: TaskGroup, archive: Archive, environments: Environments, services: Services, languages: Languages
    ) -> None:
        self.languages = languages
        self.archive = archive
        self.services = services
        self.live: dict[str, Run] = {}
        self.locks = Locks()
        self.on_finish: list[Callable[[StoredRun, Mapping[str, str]], Awaitable[None]]] = []
        """Called for each run that becomes inactive, once its waiters have been told."""
        self.to_rewind: set[str] = set()
        """The runs that were active at a power cut, and could not be rewound yet, as on a full disk."""
        self._tasks = tasks
        self._environments = environments
        self._watchers: dict[Callable[[Change], None], str] = {}
        self._kept: dict[str, StoredRun] = {}
        """The ended runs whose worktrees are being landed. A landing reads and amends them for each worktree."""

    @contextmanager
    def watched(self, session_id: str, watcher: Callable[[Change], None]) -> Iterator[None]:
        """Call `watcher` for each change to that session's runs, during the block."""
        self._watchers[watcher] = session_id
        try:
            yield
        finally:
            del self._watchers[watcher]

    def notify_watchers(self, session_id: str | None, change: Change) -> None:
        for watcher, watched in self._watchers.items():
            if watched == session_id:
                watcher(change)

    async def recover(self, *, power_cut: bool = False) -> None:
        """Recover every run that an earlier daemon left active."""
        active = await self.archive.index.active()
        await self._environments.delete_except({entry.summary.run_id for entry in active})
        self.to_rewind = {entry.summary.run_id for entry in active if power_cut}
        if active:
            await self.services.harness.end_leftovers()
        for entry in active:
            try:
                await self.archive.restore_views(await self._open(entry))
            except (WorkflowError, OSError) as error:
                if isinstance(error, WorkflowError) and error.code != Code.STORAGE_FAILED:
                    self.to_rewind.discard(entry.summary.run_id)
                log.error("cannot recover a run", run=entry.summary.run_id, cause=str(error))
        if power_cut:
            await self.archive.rewrite_recent_views()

    async def keep_environments(self) -> None:
        """Store the live runs' environments again, after their folder was removed."""
        for run_id, run in list(self.live.items()):
            await self._environments.save(run_id, run.env)

    async def open(self, prefix: str) -> StoredRun:
        """Return a run by a prefix of its ID, for reading. A live run's state goes on changing."""
        if run := self.live.get(prefix):
            return run.record
        found = await self.archive.find(prefix)
        if run := self.live.get(found.summary.run_id):
            return run.record
        async with self.lock_run(found.summary.run_id) as record:
            return record

    @asynccontextmanager
    async def lock_run(self, prefix: str) -> AsyncIterator[StoredRun]:
        """Lock a run by a prefix of its ID, to change it. An inactive one stays so, unless the block wakes it."""
        run_id = prefix if prefix in self.live else (await self.archive.find(prefix)).summary.run_id
        async with self.locks.on(run_id):
            if run := self.live.get(run_id):
                yield run.record
            else:
                found = await self.archive.find(run_id)
                yield self._kept.get(run_id) or self._keep_if_landing(await self._open(found))

    def _keep_if_landing(self, record: StoredRun) -> StoredRun:
        landings = (each.record.state.created for each in self.live.values() if each.record.state.created.lands)
        roots = {each.root for landing in landings for each in landing.borrowed}
        if record.state.state in ENDED and any(each.root in roots for each in record.state.worktrees.values()):
            self._kept[record.state.run_id] = record
        return record

    async def wait_until_inactive(self, record: StoredRun) -> None:
        """Wait until the run is inactive, with its views written."""
        if (run := self.live.get(record.state.run_id)) and run.record is record:
            await run.became_inactive.wait()

    async def append_events(self, record: StoredRun, *additions: Event) -> None:
        """Append events to the log of a run that the caller holds, and return when they are on disk."""
        if record.state.state in INACTIVE:
            await self.wait_until_inactive(record)
        state = record.state
        is_live, change = state.run_id in self.live, Change(state.run_id, record.directory, state.seq)
        self._kept.pop(state.run_id, None)  # If the write fails, the state is ahead of the log.
        for event in additions:
            record.journal.append(event)
        if is_live:
            return await record.journal.require_durable()
        async with record.journal.writing():
            await record.journal.try_durable()
        await record.journal.require_durable()
        await self._archive(self._keep_if_landing(record))
        if any(isinstance(event, events.RunMoved | events.BudgetProposed) for event in additions):
            self.services.notifier.review(record, NotifyTracker(state))
        if not all(isinstance(event, events.RunAcknowledged) for event in additions):
            self.notify_watchers(state.created.session_id, change)
        return None

    async def with_dependents(self, run_ids: Iterable[str]) -> list[StoredRun]:
        """Open those runs and all that use their results or worktrees, except the unreadable ones."""
        wanted, found = set(run_ids), []
        for run_id in list(wanted):
            wanted |= {entry.summary.run_id for entry in await self.archive.index.dependents_of(run_id)}
        for run_id in sorted(wanted):
            try:
                found.append(await self.open(run_id))
            except WorkflowError as error:
                if error.code not in (Code.RUN_DAMAGED, Code.RUN_NOT_FOUND):
                    raise
        return found

    async def amend(self, run_id: str, additions: Sequence[Event]) -> None:
        """Append events to the log of a run that the caller does not hold, in whatever state it is."""
        if (run := self.live.get(run_id)) and run.record.state.state not in INACTIVE:
            return await self.append_events(run.record, *additions)  # whoever holds it may be waiting for the caller
        async with self.lock_run(run_id) as record:
            return await self.append_events(record, *additions)

    async def once(self, key: str | None, create: Callable[[], Awaitable[StoredRun]]) -> StoredRun:
        """Return the run that has this idempotency key, creating it only if there is none."""
        if key is None:
            return await create()
        async with self.locks.on(f"key {key}"):
            earlier = await self.archive.index.with_key(key)
            return await self.open(earlier[0].summary.run_id) if earlier else await create()

    async def create(self, draft: NewRun) -> StoredRun:
        """Store a drafted run and start it. Return once it is on disk."""
        created, catalog = draft.created, draft.context.catalog
        await self.services.governor_io.reload()  # An edit made just before the launch must apply to it.
        if problem := self.services.governor_io.problem:
            draft.context.warn(problem)
        if (created.config.choices.on or draft.context.names_queues) and not created.dry_run:
            await self.services.cluster.require(created, catalog.env, problem)
        async with self.locks.on(created.run_id):
            await self._environments.save(created.run_id, catalog.env)
            try:
                record = await self.archive.create(created, draft.blobs)
            except OSError:
                await self._environments.delete(created.run_id)
                raise
            warnings = [events.RunWarned(message=warning) for warning in draft.context.warnings]
            await self._start(record, catalog, [*warnings, events.RunMoved(state="running")])
        log.info("run launched", run=created.run_id, parent=created.parent_run_id)
        return record

    async def resume_run(self, record: StoredRun, catalog: Catalog, first_events: list[Event]) -> None:
        """Resume a run that the caller holds, in a new environment."""
        run_id = record.state.run_id
        await self._environments.save(run_id, catalog.env)
        if record.state.state not in INACTIVE:
            self.live[run_id].begin(first_events, catalog)
            return await record.journal.require_durable()
        await self.wait_until_inactive(record)
        if record.state.state in ENDED:  # It ended while we waited.
            await self._environments.delete(run_id)
        else:
            await self._environments.save(run_id, catalog.env)  # becoming inactive may have removed it
            await self.archive.update_index(record, active=True)
            await self._start(record, catalog, first_events)
        return await record.journal.require_durable()

    async def stop(self, record: StoredRun) -> None:
        """End a run that the caller holds, unless it has ended or completes first."""
        if record.state.state not in INACTIVE:
            run = self.live[record.state.run_id]
            try:
                await self.append_events(record, events.RunStopping())
            finally:  # Stop spending even if the disk is full.
                run.stop()
        await self.wait_until_inactive(record)
        if record.state.state not in ENDED:
            leftovers = await end_leftovers(record.state)
            await self._cancel_remote_work(record)
            await self.append_events(record, *leftovers, events.RunMoved(state="stopped"))

    async def _cancel_remote_work(self, record: StoredRun) -> None:
        """Stop the workers of an inactive run. Its launcher's environment is gone, so the daemon's is used."""
        state, journal, services = record.state, record.journal, self.services
        if not any(each.is_remote for each in state.unsettled.values()):
            return
        policy = (await self.languages.spec_of(record)).policy(state.created)
        run = RunContext(state, journal, policy, services.daemon_paths, os.environ)
        worktrees = Worktrees(run, services.git_locks, partial(announce_restoration, self, record))
        remote = RemoteDispatcher(run, services.cluster, worktrees)
        change = Change(state.run_id, record.directory, state.seq)
        async with journal.writing():
            await remote.cancel(state.unsettled.values())
        services.governor.spent(state)
        await services.governor.daily_spend.save(state)
        self.notify_watchers(state.created.session_id, change)

    async def _open(self, found: Entry) -> StoredRun:
        """Read a run from its log, and recover it if it is active. Correct the index, which lags after a crash."""
        try:
            record = await self.archive.read(found)
        except WorkflowError as error:
            if error.code == Code.RUN_DAMAGED and found.summary.state not in INACTIVE:
                await end_processes_of(found.summary.run_id)
            raise
        if record.state.state not in INACTIVE:
            first_events: list[Event] = [events.RunRecovered()]
            if found.summary.run_id in self.to_rewind:
                record, first_events = await anyio.to_thread.run_sync(rewind, record)
            self.to_rewind.discard(found.summary.run_id)
            await self._recover(record, first_events)
        elif record.state.state != found.summary.state or found.summary.error != record.state.error:
            await self._archive(record)
        self.to_rewind.discard(found.summary.run_id)
        return record

    async def _recover(self, record: StoredRun, first_events: list[Event]) -> None:
        state = record.state
        self.services.governor.daily_spend.note(state)
        await self.services.governor.daily_spend.save(state)
        env = await self._environments.load(state.run_id)
        if env is None and not state.stopping:
            await end_unfinished_processes(state)
            if state.conclusion:  # Skip the retro, so that the result is not held back.
                last = [*await end_leftovers(state), *final_events(state.conclusion, state)]
                return await self.append_events(record, *first_events, *last)
            reason = "its launcher's environment is gone, as after a reboot"
            return await self.append_events(record, *first_events, events.RunMoved(state="interrupted", reason=reason))
        if state.state == "queued":
            first_events.append(events.RunMoved(state="running"))
        log.info("run recovered", run=state.run_id)
        return await self._start(record, catalog_for(state, self.services.harness, env or {}), first_events)

    async def _start(self, record: StoredRun, catalog: Catalog, first_events: list[Event]) -> None:
        spec = await self.languages.spec_of(record)
        earlier_runs, lineage = EarlierRuns(), None
        if record.state.created.ancestry:
            earlier_runs = await EarlierRuns.before(record, self.archive)
            lineage = await earlier_runs.lineage(await anyio.to_thread.run_sync(read_events, record.directory))
            earlier_runs.history.clear()
        run = self.live[record.state.run_id] = Run(record, spec, catalog, earlier_runs, lineage, self.services, self)
        since = 0 if record.state.state == "queued" else record.state.seq
        self.notify_watchers(record.state.created.session_id, Change(record.state.run_id, record.directory, since))
        run.begin(first_events, catalog)
        self._tasks.start_soon(self._drive, run)

    async def _drive(self, run: Run) -> None:
        """Run it until it is inactive. It never raises, so that one run's fault cannot end the others."""
        state = run.record.state
        try:
            try:
                await run.drive()
                await self._archive(run.record)
            finally:
                del self.live[state.run_id]
                if state.created.lands:
                    self._kept.clear()
                run.became_inactive.set()
                run.record.journal.progress.notify_all()
            log.info("run inactive", run=state.run_id, state=state.state)
            self.services.notifier.review(run.record, run.notices, run.env)
            for hook in self.on_finish:
                await hook(run.record, run.env)
        except Exception:
            log.exception("a run hit a fault in the daemon", run=state.run_id)

    async def _archive(self, record: StoredRun) -> None:
        with suppress(OSError):
            await self._environments.delete(record.state.run_id)
        await self.archive.save_views(record)
