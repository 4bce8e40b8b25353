"""Owns every live run. A run is either live here or at rest on disk, and has one writer either way."""

from collections.abc import Mapping
from contextlib import suppress

import structlog
from anyio.abc import TaskGroup

from piewf_protocol import events
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import Event
from piewf_protocol.methods import Launch
from piewf_protocol.results import Summary
from piewf_protocol.states import AT_REST, ENDED
from piewfd.operations.agent.catalog import Catalog
from piewfd.operations.job import end_all_processes, end_unfinished_processes
from piewfd.runs.archive import Archive, Record
from piewfd.runs.launch import draft
from piewfd.runs.launcher import Launcher
from piewfd.runs.run import Run
from piewfd.runs.services import Services
from piewfd.store.environments import Environments
from piewfd.system.locks import Locks

log = structlog.get_logger()


class Supervisor:
    def __init__(self, tasks: TaskGroup, archive: Archive, environments: Environments, services: Services) -> None:
        self.archive = archive
        self.services = services
        self.live: dict[str, Run] = {}
        self._tasks = tasks
        self._environments = environments
        self._locks = Locks()

    async def recover(self) -> None:
        """Take up every run that an earlier daemon left active."""
        for entry in await self.archive.index.active():
            try:
                record = await self.archive.read(entry.summary)
                await self.archive.restore_views(record)
                await self._take_up(record)
            except (WorkflowError, OSError) as error:
                log.error("cannot recover a run", run=entry.summary.run_id, cause=str(error))

    async def launch(self, request: Launch, launcher: Launcher) -> str:
        """Return the run's ID once the run is on disk."""
        if (key := request.idempotency_key) is None:
            return await self._launch(request, launcher)
        async with self._locks.on(f"key {key}"):
            earlier = await self.archive.index.with_key(key)
            return earlier[0].summary.run_id if earlier else await self._launch(request, launcher)

    async def _launch(self, request: Launch, launcher: Launcher) -> str:
        new = await draft(request, launcher, self.services)
        run_id = new.created.run_id
        async with self._locks.on(run_id):
            await self._environments.keep(run_id, launcher.env)
            try:
                record = await self.archive.create(new.created, new.blobs)
            except OSError:
                await self._environments.forget(run_id)
                raise
            opening: list[Event] = [events.RunWarned(message=warning) for warning in new.findings.warnings]
            self._start(record, launcher.env, [*opening, events.RunMoved(state="running")], new.findings.catalog)
        log.info("run launched", run=run_id, name=new.created.name)
        return run_id

    async def open(self, prefix: str) -> Run | Record:
        """The live run, or the record of one at rest."""
        if run := self.live.get(prefix):
            return run
        found = await self.archive.find(prefix)
        async with self._locks.on(found.run_id):
            return await self._open(found)

    async def _open(self, found: Summary) -> Run | Record:
        if run := self.live.get(found.run_id):
            return run
        record = await self.archive.read(found)
        # The log is the truth. The index can differ if a log was repaired or lost its tail.
        return record if record.state.state == found.state in AT_REST else await self._take_up(record)

    async def stop(self, run_id: str) -> Record:
        found = await self.archive.find(run_id)
        async with self._locks.on(run_id):
            if isinstance(opened := await self._open(found), Run):
                opened.stop()
                await opened.rested.wait()
                opened = opened.record
            if opened.state.state not in ENDED:
                await end_all_processes(opened.state)
                await self._amend(opened, events.RunMoved(state="stopped"))
            return opened

    async def _take_up(self, record: Record) -> Run | Record:
        state = record.state
        if state.state in AT_REST:
            await self._shelve(record)
            return record
        opening: list[Event] = [events.RunRecovered()]
        if (env := await self._environments.recall(state.run_id)) is None:
            await end_unfinished_processes(state)
            reason = "its launcher's environment is gone, as after a reboot"
            await self._amend(record, *opening, events.RunMoved(state="interrupted", reason=reason))
            return record
        if state.state == "queued":
            opening.append(events.RunMoved(state="running"))
        log.info("run recovered", run=state.run_id)
        return self._start(record, env, opening)

    def _start(
        self, record: Record, env: Mapping[str, str], opening: list[Event], catalog: Catalog | None = None
    ) -> Run:
        run = self.live[record.state.run_id] = Run(record, env, self.services, catalog)
        for event in opening:
            run.journal.append(event)
        self._tasks.start_soon(self._drive, run)
        return run

    async def _drive(self, run: Run) -> None:
        await run.drive()
        await self._shelve(run.record)
        del self.live[run.state.run_id]
        run.rested.set()
        run.journal.progress.announce()
        log.info("run at rest", run=run.state.run_id, state=run.state.state)

    async def _amend(self, record: Record, *additions: Event) -> None:
        """Add to the log of a run that is not live."""
        async with record.journal.writing():
            for event in additions:
                record.journal.append(event)
        await self._shelve(record)

    async def _shelve(self, record: Record) -> None:
        with suppress(OSError):
            await self._environments.forget(record.state.run_id)
        await self.archive.shelve(record)
