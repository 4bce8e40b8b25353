"""One live run, from its start or recovery until it is inactive. To stop it is to cancel a scope."""

from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial

import anyio
import msgspec
import structlog

from piewf_protocol import events
from piewf_protocol.base import Json
from piewf_protocol.errors import INTERNAL_FAULT, WorkflowError
from piewf_protocol.events import Event, RunConcluded
from piewf_protocol.host import RunInfo
from piewf_protocol.states import ENDED
from piewfd.engine import budget
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.context import require_trust
from piewfd.engine.launch.language import ProgramSpec
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.live.admission import RunAdmission
from piewfd.engine.live.context import LiveContext, LiveResources
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.live.dropping import Dropper
from piewfd.engine.live.retro import run_retro
from piewfd.engine.live.runner import ProgramRunner, fail_on_stall
from piewfd.engine.live.sharing import Runs, announce_restoration
from piewfd.engine.program import ProgramResult, Returned, Threw
from piewfd.engine.services import Services
from piewfd.harnesses.catalog import Catalog
from piewfd.harnesses.pi.function_hosts import FunctionHosts
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.context import Interrupted
from piewfd.operations.executor import Executor
from piewfd.operations.process_tags import end_leftovers, end_unfinished_processes
from piewfd.operations.remote.dispatch import RemoteDispatcher
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.store.layout import TRANSCRIPTS
from piewfd.system.clock import now
from piewfd.system.concurrency import race
from piewfd.system.files import make_folder
from piewfd.views.failures.messages import without_tool_output
from piewfd.views.failures.rerun import with_rerun_advice
from piewfd.views.notices.notify import NotifyTracker

log = structlog.get_logger()


class Run:
    """Runs one program with its operations, and then its retro if it has one, and logs how that ended."""

    def __init__(
        self,
        record: StoredRun,
        spec: ProgramSpec,
        catalog: Catalog,
        earlier_runs: EarlierRuns,
        lineage: Lineage | None,
        services: Services,
        runs: Runs,
    ) -> None:
        self.record = record
        self.became_inactive = anyio.Event()
        """Set by the supervisor once the run's views are written too."""
        self.notices = NotifyTracker(record.state)
        self._state = record.state
        self._journal = record.journal
        self._services = services
        self._admission = RunAdmission(self._state, self._journal, services)
        run = self._context = RunContext(
            self._state, self._journal, spec.policy(self._state.created), services.daemon_paths, catalog.env
        )
        self._worktrees = Worktrees(run, services.git_locks, partial(announce_restoration, runs, record))
        self._remote = RemoteDispatcher(run, services.cluster, self._worktrees)
        self._executor = Executor(run, spec.handlers(), self._remote)
        self._dispatcher = Dispatcher(run, self._execute, self._remote, self._worktrees, earlier_runs, lineage)
        created = self._state.created
        args = msgspec.Raw(spec.args)
        self._info = RunInfo(created.run_id, created.session_id or "", created.name, created.description, args)
        # A function may put the ID in its calls, which a retry must find again.
        hosts = FunctionHosts(msgspec.structs.replace(self._info, run_id=created.origin or created.run_id))
        resolver = AgentConfigResolver(catalog, self._state.config, run.warn)
        self.resources = LiveResources(
            spec, self._dispatcher, self._admission, self._worktrees, hosts, services, record, runs, resolver
        )
        self.outputs, self.attach_requests = self.resources.outputs, self.resources.attach_requests
        self._lineage = lineage
        self._is_recovery = bool(self._state.operations)
        self._stop, self._stop_dropping = anyio.CancelScope(), anyio.CancelScope()
        self._exit_stack = AsyncExitStack()
        self._journal.observer = self._observe

    @property
    def env(self) -> Mapping[str, str]:
        return self._context.env

    def last_lines(self) -> dict[str, str]:
        """Return the last line that each running command has printed, by its path."""
        return {path: line for path, output in self.outputs.items() if (line := output.last_line)}

    def begin(self, first_events: list[Event], catalog: Catalog) -> None:
        """Log a start or a resume. What starts from now on uses the catalog's environment and Pi, and new settings."""
        for event in first_events:
            self._journal.append(event)
        self._context.env = catalog.env
        self.resources.resolver = AgentConfigResolver(catalog, self._state.config, self._context.warn)
        # The hosts go on serving this run from the extensions as they were first read.
        catalog.pin_for(self._info, self._exit_stack, has_functions=bool(self._state.created.functions))

    def stop(self) -> None:
        self._stop.cancel()
        self._stop_dropping.cancel()
        self._context.grace.begin()

    async def drive(self) -> None:
        """Work until the run is inactive, and that is on disk. If this is cancelled, the run stays to be recovered."""
        async with self._journal.writing():
            last: list[Event] = []
            with self._stop:
                if not self._state.stopping:
                    last = await self._work()
            if self._state.stopping or any(isinstance(event, events.RunFailed) for event in last):
                await self._cancel_remote_work()
            if self._state.conclusion:  # The program has ended, so a failure or a stop affects only the retro.
                last = final_events(self._state.conclusion, self._state, now())
            elif self._state.stopping and not any(isinstance(event, events.RunCompleted) for event in last):
                last = [events.RunMoved(state="stopped")]
            if any(map(_ends_the_run, last)):
                last = [*await end_leftovers(self._state), *last]
                await self._worktrees.commit_unfinished()
                await anyio.Path(self._context.git_trace).unlink(missing_ok=True)
                await self._drop_worktrees(last)
            await self._services.governor.daily_spend.save(self._state)
            self._journal.observer = None
            for event in last:
                self._journal.append(event)
            await self._journal.durable()

    async def _drop_worktrees(self, last: list[Event]) -> None:
        """Drop those that the run's end leaves no use for. A failure only warns."""
        if not self._state.worktrees:
            return
        value = next((event.value for event in last if isinstance(event, events.RunCompleted)), None)
        dropper = Dropper(self.record, self.env, self.resources.runs, self._services)
        try:
            await dropper.drop_scratch()
            # Whoever stops the run holds its lock, and must not be kept waiting for other locks. They drop the rest.
            with self._stop_dropping:
                if not self._state.stopping:
                    await dropper.drop_finished((await self._journal.unpack(value)).decode() if value else None)
        except Exception as error:  # nothing that a command has left there may hold the result back
            self._context.warn(f"The worktrees that are no longer needed could not all be dropped. {error}")

    async def _execute(self, operation: Operation, subject: str, options: dict[str, Json]) -> Event:
        await self._worktrees.restore_mentioned([subject, options])
        return await self._executor.execute(subject, options, LiveContext(operation, self._context, self.resources))

    def _observe(self, event: Event) -> None:
        """Pass a newly logged event to everything that reacts to one."""
        if self._lineage:
            self._lineage.apply(event)
        if isinstance(event, events.AgentRestarted) and (scope := self.resources.restart_scopes.get(event.path)):
            scope.cancel()
        if isinstance(event, (events.QuestionAsked, events.BudgetProposed, events.RunDelayed)):
            self._services.notifier.review(self.record, self.notices, self.env)
        self._worktrees.writers.observe(event)
        self._dispatcher.observe(event)
        self._admission.observe(event)

    async def _work(self) -> list[Event]:
        """Run the program and the retro, and return the events that end this part of the run."""
        state, interruption = self._state, None
        try:
            async with self._exit_stack:
                conclusion = state.conclusion or await self._conclude()
                if conclusion and state.created.retro:
                    await self._run_retro(conclusion)
        except* Interrupted as reasons:
            interruption = events.RunMoved(state="interrupted", reason=str(reasons.exceptions[0]))
        except* Exception:
            log.exception("a run hit a fault in the daemon", run=state.run_id)
            conclusion = events.RunConcluded(error=INTERNAL_FAULT)
        finally:
            await end_unfinished_processes(state)
        return [interruption] if interruption else final_events(conclusion, state, now())

    async def _conclude(self) -> events.RunConcluded | None:
        """Run the program and stop what it leaves unfinished. Return None if the budget has stopped it."""
        async with anyio.create_task_group() as self._dispatcher.tasks:
            try:
                result = await self._run_program()
            finally:
                self._context.grace.begin()
            self._dispatcher.tasks.cancel_scope.cancel()
        await self._cancel_remote_work()
        if result is None:
            return None
        if isinstance(result, Returned):
            return RunConcluded(value=self._journal.pack(result.value))
        error = with_rerun_advice(self._state, without_tool_output(result.failure), result.blamed)
        return RunConcluded(error=error, failed_at=result.failed_at)

    async def _cancel_remote_work(self) -> None:
        await self._remote.cancel(self._state.unsettled.values())

    async def _run_retro(self, conclusion: events.RunConcluded) -> None:
        """Log the conclusion, so that the program never runs again and nothing can change it, and run the retro."""
        try:
            if self._state.conclusion:
                await self._prepare()
            else:
                await end_unfinished_processes(self._state)
                self._journal.append(conclusion)
            await run_retro(self._context, self._execute, self._dispatcher.wakeup)
        except WorkflowError as error:
            self._context.warn(f"There is no retro. {error}")

    def _is_held_up(self) -> bool:
        """Tell whether some of its work waits for a host that other work blocks, or for file descriptors."""
        in_host = any(not each.is_culprit for each in self._services.harness.holdups(self._state.run_id))
        return in_host or any(each.awaits_descriptors for each in self.outputs.values())

    async def _run_program(self) -> ProgramResult | None:
        try:
            await self._prepare()
            run = partial(ProgramRunner(self._dispatcher).run, partial(self.resources.spec.open, self._state.created))
            if limit := self._context.policy.stall_limit:
                run = partial(race, run, partial(fail_on_stall, self._state, self.outputs, limit, self._is_held_up))
            result = await run()
            if (files := self._dispatcher.files) and result:
                if isinstance(result, Returned):
                    await files.revert_unkept()
                for warning in await files.warnings():
                    self._context.warn(warning)
            return result
        except WorkflowError as error:
            return Threw(error.failure)

    async def _prepare(self) -> None:
        """End what a crash left running, check the project's trust, and restore the worktrees and extensions."""
        if self._is_recovery:
            await end_unfinished_processes(self._state)
            await anyio.to_thread.run_sync(make_folder, self.record.directory / TRANSCRIPTS)
        await require_trust(self._state.config, self.resources.resolver.catalog)
        if self._state.worktrees:
            await self._worktrees.restore()
        await self._load_extensions()

    async def _load_extensions(self) -> None:
        created, hosts = self._state.created, self.resources.function_hosts
        if created.has_agents and self.resources.resolver.catalog.is_loaded:  # before another launch can read them anew
            with suppress(WorkflowError):  # whatever needs Pi will report it
                await self.resources.resolver.project()
        self._exit_stack.push_async_callback(hosts.close)
        if created.functions and not created.dry_run and not self._state.conclusion:
            await hosts.open(self.resources.resolver, created.functions)


def _ends_the_run(event: Event) -> bool:
    is_stop = isinstance(event, events.RunMoved) and event.state in ENDED
    return is_stop or isinstance(event, events.RunCompleted | events.RunFailed)


def final_events(conclusion: RunConcluded | None, state: RunState, now: int | None = None) -> list[Event]:
    """Return the events that end a run. With no conclusion, it is the budget that has stopped the run."""
    usage = state.usage(now)
    if conclusion is None:
        dimensions = sorted({name for names in state.budget.stopped.values() for name in names})
        exhausted = events.BudgetCrossed(crossing="exhausted", dimensions=dimensions, usage=usage)
        return [exhausted, events.RunMoved(state="budget_exhausted")]
    if conclusion.error:
        return [events.RunFailed(error=conclusion.error, failed_at=conclusion.failed_at)]
    assert conclusion.value
    over = budget.overrun(state.budget.limits, usage)
    overrun = [events.BudgetCrossed(crossing="overrun", dimensions=over, usage=usage)] if over else []
    return [*overrun, events.RunCompleted(value=conclusion.value)]
