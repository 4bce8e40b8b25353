"""One live run, from its start or recovery until it is at rest. To stop it is to cancel a scope."""

from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress

import anyio
import msgspec
import structlog

from piewf_protocol import events
from piewf_protocol.base import Json
from piewf_protocol.errors import INTERNAL_FAULT, WorkflowError
from piewf_protocol.events import Event
from piewf_protocol.host import RunFacts
from piewf_protocol.states import ENDED
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.lineage.earlier_runs import EarlierRuns
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.live.admission import RunAdmission
from piewfd.engine.live.dispatcher import Dispatcher
from piewfd.engine.live.ending import conclusion_of, ending
from piewfd.engine.live.nested.children import Children
from piewfd.engine.live.nested.function import run_function
from piewfd.engine.live.nested.function_hosts import FunctionHosts
from piewfd.engine.live.nested.saved import run_saved
from piewfd.engine.live.retro.agent import run_retro
from piewfd.engine.live.runner import ProgramRunner
from piewfd.engine.program import Returned, Threw
from piewfd.engine.services import Services
from piewfd.engine.trust import require_trust
from piewfd.harnesses.pi.catalog import Catalog
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.model.operation import OutcomeEvent
from piewfd.operations.agent.terminal.visits import AttachRequests
from piewfd.operations.job import Interrupted, Job, Site
from piewfd.operations.performer import Performer
from piewfd.operations.process_tags import end_leftovers, end_unfinished_processes
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.store.layout import TRANSCRIPTS
from piewfd.system.clock import now
from piewfd.system.files import make_folder
from piewfd.system.processes import Output
from piewfd.views.notices.notify import Notices

log = structlog.get_logger()


class Run:
    _function_hosts: FunctionHosts
    """Set before the program starts."""

    def __init__(
        self,
        record: StoredRun,
        catalog: Catalog,
        earlier_runs: EarlierRuns,
        lineage: Lineage | None,
        services: Services,
    ) -> None:
        self.record = record
        self.rested = anyio.Event()
        """Set by the supervisor once the run's views are written too."""
        self.notices = Notices(record.state)
        self._state = record.state
        self._journal = record.journal
        self._services = services
        self._admission = RunAdmission(self._state, self._journal, services)
        self._site = Site(self._state, self._journal, self._admission, catalog.env, services.daemon_paths)
        self._worktrees = Worktrees(self._site, services.git_locks)
        self._performer = Performer(
            self._resolver(catalog),
            self._worktrees,
            services.sessions,
            self._run_function,
            self._children_of,
            services.cluster,
        )
        self._dispatcher = Dispatcher(self._site, self._performer, self._worktrees, earlier_runs, lineage)
        self._runner = ProgramRunner(
            self._site, self._dispatcher, self._admission, earlier_runs, lineage, services.workers
        )
        self._lineage = lineage
        self._is_recovery = bool(self._state.operations)
        self._stop = anyio.CancelScope()
        self._kept = AsyncExitStack()
        self._facts: RunFacts | None = None
        self._news = self._dispatcher.news
        self._journal.observer = self._observe

    @property
    def env(self) -> Mapping[str, str]:
        return self._site.env

    @property
    def resolver(self) -> AgentConfigResolver:
        return self._performer.resolver

    @property
    def outputs(self) -> Mapping[str, Output]:
        return self._site.outputs

    @property
    def visits(self) -> AttachRequests:
        return self._site.visits

    def last_lines(self) -> dict[str, str]:
        return {path: line for path, output in self.outputs.items() if (line := output.last_line)}

    def hand_over_to(self, catalog: Catalog) -> None:
        """After a resume, what starts from now on uses the resumer's environment and Pi, and the new settings."""
        self._site.env = catalog.env
        self._performer.resolver = self._resolver(catalog)
        self._keep_extensions()

    def stop(self) -> None:
        self._stop.cancel()
        self._site.grace.count_down()

    async def drive(self) -> None:
        """Return when the run is at rest, and that is on disk. If this is cancelled, the run stays to be recovered."""
        async with self._journal.writing():
            last: list[Event] = []
            with self._stop:
                if not self._state.stopping:
                    last = await self._work()
            if self._state.stopping or any(isinstance(event, events.RunFailed) for event in last):
                await self._recall()
            if self._state.conclusion:  # only its retro can have failed, or been stopped
                last = ending(self._state.conclusion, self._state, now())
            elif self._state.stopping and not any(isinstance(event, events.RunCompleted) for event in last):
                last = [events.RunMoved(state="stopped")]
            if any(map(_ends_the_run, last)):
                last = [*await end_leftovers(self._state), *last]
                await anyio.Path(self._site.git_trace).unlink(missing_ok=True)
            await self._services.governor.daily_spend.save(self._state)
            self._journal.observer = None
            for event in last:
                self._journal.append(event)
            await self._journal.durable()

    def _resolver(self, catalog: Catalog) -> AgentConfigResolver:
        return AgentConfigResolver(catalog, self._state.config, self._site.warn)

    def _keep_extensions(self) -> None:
        if self._facts:
            self.resolver.catalog.keep(self._facts, self._kept, has_functions=bool(self._state.created.functions))

    async def _run_function(self, job: Job, resolver: AgentConfigResolver) -> Json:
        if job.is_saved_script:
            return await run_saved(job, resolver, self._dispatcher, self._services)
        return await run_function(job, resolver, self._dispatcher, self._function_hosts)

    def _children_of(self, job: Job) -> Children:
        return Children(job, self._dispatcher, self._admission)

    def _observe(self, event: Event) -> None:
        if self._lineage:
            self._lineage.apply(event)
        if isinstance(event, events.AgentRestarted):
            self._site.restarts.ask(event.path)
        if isinstance(event, OutcomeEvent | events.AgentPaused | events.AgentWaiting | events.RunResumed):
            self._news.notify_all()
        if isinstance(event, events.QuestionAsked | events.BudgetProposed | events.RunDelayed):
            self._services.notifier.review(self.record, self.notices, self.env)
        self._dispatcher.observe(event)
        self._admission.observe(event)

    async def _work(self) -> list[Event]:
        """Gives the events that end this part of the run."""
        state, interruption = self._state, None
        try:
            async with self._kept:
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
        return [interruption] if interruption else ending(conclusion, state, now())

    async def _conclude(self) -> events.RunConcluded | None:
        async with anyio.create_task_group() as self._dispatcher.tasks:
            try:
                result = await self._play()
            finally:
                self._site.grace.count_down()
            self._dispatcher.tasks.cancel_scope.cancel()
        await self._recall()
        return conclusion_of(result, self._state, self._journal.pack) if result else None

    async def _recall(self) -> None:
        await self._performer.recall(self._site, self._state.unsettled.values())

    async def _run_retro(self, conclusion: events.RunConcluded) -> None:
        """The conclusion is logged first, so that the program is never played again, and nothing can change it."""
        self._site.tool_hooks = None  # they are the program's
        try:
            if self._state.conclusion:
                await self._make_ready()
            else:
                await end_unfinished_processes(self._state)
                self._journal.append(conclusion)
            await run_retro(self._site, self._performer.perform, self._news)
        except WorkflowError as error:
            self._site.warn(f"There is no retro. {error}")

    async def _play(self) -> Returned | Threw | None:
        try:
            await self._make_ready()
            result = await self._runner.play(await self.record.program_spec())
            if isinstance(result, Returned):
                await self._dispatcher.roll_back(list(self._state.rollbacks))
            return result
        except WorkflowError as error:
            return Threw(error.failure)

    async def _make_ready(self) -> None:
        if self._is_recovery:
            await end_unfinished_processes(self._state)
            await anyio.to_thread.run_sync(make_folder, self.record.directory / TRANSCRIPTS)
        await require_trust(self._state.config, self.resolver.catalog)
        if self._state.worktrees:
            await self._worktrees.restore((await self.record.program_spec()).preparations)
        await self._load_extensions()

    async def _load_extensions(self) -> None:
        created = self._state.created
        args = msgspec.Raw(await self._journal.unpack(created.args))
        self._facts = RunFacts(created.run_id, created.session_id or "", created.name, created.description, args)
        self._keep_extensions()
        if created.has_agents and self.resolver.catalog.is_read:  # before another launch can read them anew
            with suppress(WorkflowError):  # whatever needs Pi will report it
                await self._performer.resolver.project()
        # A function may put the ID in its calls, which a retry must find again.
        facts = msgspec.structs.replace(self._facts, run_id=created.origin or created.run_id)
        self._function_hosts = FunctionHosts(self._services.hosts, facts)
        self._kept.push_async_callback(self._function_hosts.close)
        if created.functions and not created.dry_run and not self._state.conclusion:
            await self._function_hosts.open(self.resolver, created.functions)


def _ends_the_run(event: Event) -> bool:
    is_stop = isinstance(event, events.RunMoved) and event.state in ENDED
    return is_stop or isinstance(event, events.RunCompleted | events.RunFailed)
