"""One trip, as its worker sees it: check out, perform, and send back. However it ends, what was done is sent."""

from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import anyio
import msgspec
import structlog
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import Event
from piewf_protocol.host import RunFacts
from piewf_protocol.scope import is_of_graph
from piewfd.engine.launch.caller import Caller
from piewfd.engine.launch.context import launch_context
from piewfd.engine.services import Services
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.languages.graph.launch.models import assign_models_on_worker
from piewfd.operations.job import Job, Site
from piewfd.operations.performer import Performer
from piewfd.operations.remote.refs import complaint
from piewfd.operations.remote.wire import ActivityInput, ActivityResult, Heartbeat
from piewfd.operations.worktree.setup import repeat_setup
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.system.race import first_of
from piewfd.system.secrets import redact, redact_failure
from piewfd.worker.checkout import Checkout, check_out
from piewfd.worker.folders import WorkerFolders
from piewfd.worker.outbox import Outbox
from piewfd.worker.scratch import NoChildren, NotingAdmission, ScratchJob, ScratchJournal, state_for

_SAVE_SECONDS = 1.0
_SAVE_SHARE = 0.2  # of the time, in a repository where a save is slow
_LAST_SECONDS = 30
_OUTPUT_BYTES = 4096
_OF_THE_MACHINE = (Code.UNKNOWN_MODEL, Code.UNKNOWN_TOOL, Code.PI_UNAVAILABLE, Code.INVALID_SETTINGS, Code.CONFIG_ERROR)

log = structlog.get_logger()


class Assignment:
    def __init__(self, trip: str, activity_input: ActivityInput, folders: WorkerFolders, services: Services) -> None:
        self.over = anyio.Event()
        self.receipt: ActivityResult = None
        self._trip, self._input, self._folders, self._services = trip, activity_input, folders, services
        self._log = log.bind(run=activity_input.run_id, trip=trip)
        self._life, self._called_off = anyio.CancelScope(), anyio.Event()
        self._job: Job | None = None
        self._outbox: Outbox | None = None
        self._trouble: str | None = None

    def call_off(self) -> None:
        self._called_off.set()
        self._life.deadline = min(self._life.deadline, anyio.current_time() + _LAST_SECONDS)

    def heartbeat(self) -> Heartbeat:
        if not self._job or not self._outbox:
            return Heartbeat()
        site, env = self._job.site, self._folders.env
        heartbeat = replace(
            self._outbox.heartbeat(), waits_for=self._trouble or next((it.message for it in site.state.delays), None)
        )
        if output := site.outputs.get(self._job.path):
            ends = (each[-_OUTPUT_BYTES:].decode(errors="replace") for each in (output.stdout, output.stderr))
            stdout, stderr = (redact(each, env) for each in ends)
            return replace(heartbeat, stdout=stdout, stderr=stderr)
        return heartbeat

    async def run(self) -> None:
        """Nothing that befalls one trip may reach the task group of them all."""
        try:
            with self._life:
                async with self._folders.workspace() as workspace:
                    await self._run_at(workspace)
        except WorkflowError as error:
            self._log.error("cannot carry out a trip", cause=redact(str(error), self._folders.env))
            self.receipt = self._blamed(error.failure)
        except Exception:
            self._log.exception("a trip hit a fault in the worker")
            self.receipt = self._blamed(Failure(Code.INTERNAL_ERROR, "piewfd has a fault. The worker's log has more."))
        finally:
            self.over.set()

    async def _run_at(self, workspace: Path) -> None:
        checkout = await check_out(self._trip, self._input, workspace, self._folders)
        job = self._job = await self._job_for(checkout, workspace / "run")
        outbox = self._outbox = Outbox(self._trip, self._input.commit, checkout, workspace / "run", job.operation)
        self._log.info("taken", operation=job.path)
        async with job.site.journal.writing():
            if not self._called_off.is_set():
                await first_of(
                    partial(self._perform, job, checkout), self._called_off.wait, partial(self._save, outbox)
                )
        await job.end_processes()  # even a server that it meant to leave running is about to lose its folder
        if isinstance(outcome := outbox.outcome, events.OperationFailed) and outcome.error.code in _OF_THE_MACHINE:
            outbox.outcome = replace(outcome, error=self._blamed(outcome.error))
        await self._wrap_up(job, outbox)
        while True:
            if await self._push(outbox):
                break
            await anyio.sleep(_SAVE_SECONDS)
        self._log.info("done" if outbox.outcome else "given back", operation=job.path)

    async def _wrap_up(self, job: Job, outbox: Outbox) -> None:
        """Even if the files are lost, what was spent and said goes back."""
        try:
            await outbox.wrap()
        except WorkflowError as error:
            message = (
                "The last edits are lost, since git cannot commit the checkout. "
                f"See that the work leaves its folder in place, and retry the run.\n{complaint(error)}"
            )
            failure = Failure(Code.WORKTREE_FAILED, message)
            cause = failure if error.failure.code == failure.code else error.failure
            outbox.outcome = events.OperationFailed(path=job.path, error=self._blamed(cause))
            await outbox.wrap(with_files=False)

    async def _job_for(self, checkout: Checkout, folder: Path) -> Job:
        order, cwd, services = checkout.order, checkout.worktree.cwd, self._services
        state = state_for(self._input.run_id, order, cwd)
        journal = await anyio.to_thread.run_sync(ScratchJournal.make, folder, order, state)
        moved = f"The work has moved to {cwd}. Use no earlier folder. Files that git ignores have not come along."
        admission = NotingAdmission(state, journal, services, [moved] if order.transcript else [])

        def observe(event: Event) -> None:
            assert self._outbox
            self._outbox.observe(event)
            admission.observe(event)
            if isinstance(event, events.AgentPaused):  # only the daemon can raise the budget
                self.call_off()

        journal.observer = observe
        site = Site(state, journal, admission, self._folders.env, services.daemon_paths)
        options = order.options | ({"env": self._input.env} if self._input.env else {})
        operation, mark = state.operations[order.request.path], self._folders.mark(self._trip)
        return ScratchJob(site, operation, order.subject, options, mark, checkout.repository.sidecar.global_config)

    async def _perform(self, job: Job, checkout: Checkout) -> None:
        site, services, order = job.site, self._services, checkout.order
        is_agent = order.request.kind == "agent"
        try:
            context = await launch_context(Caller(job.cwd, site.env), order.choices, services, has_agents=is_agent)
            if is_agent and is_of_graph(order.request.scope):
                job.options.update(await assign_models_on_worker(job.options, context))
            site.state.config = context.config
            site.journal.append(events.WorktreeCreated(worktree=checkout.worktree))
            await repeat_setup(job, checkout.repository, checkout.worktree)
        except WorkflowError as error:
            return site.journal.append(
                events.OperationFailed(path=job.path, error=redact_failure(error.failure, site.env))
            )
        for warning in context.warnings:
            site.warn(warning)
        resolver, worktrees = (
            AgentConfigResolver(context.catalog, context.config, site.warn),
            Worktrees(site, services.git_locks),
        )
        performer = Performer(resolver, worktrees, services.sessions, _no_function, NoChildren, services.cluster)
        async with AsyncExitStack() as kept:
            facts = RunFacts(site.state.run_id, "", order.workflow, None, msgspec.Raw(b"null"))
            context.catalog.keep(facts, kept, has_functions=False)
            return await performer.perform(job)

    async def _save(self, outbox: Outbox) -> NoReturn:
        """So that a worker which is killed loses only the last moments. An agent that is quick is saved just once."""
        took = 0.0
        while True:
            await outbox.until_due()
            await anyio.sleep(max(_SAVE_SECONDS, took / _SAVE_SHARE))
            began = anyio.current_time()
            with suppress(WorkflowError):  # the agent's own git may be in the way, and the next save makes up for it
                await outbox.wrap()
                await self._push(outbox)
            took = anyio.current_time() - began

    async def _push(self, outbox: Outbox) -> bool:
        try:
            await outbox.push()
            self._trouble = None
        except WorkflowError as error:
            if not self._trouble:
                self._trouble = redact(f"It cannot push to the git remote ({complaint(error)}).", self._folders.env)
                self._log.error("cannot push, and will keep trying", cause=self._trouble)
        return self._trouble is None

    def _blamed(self, failure: Failure) -> Failure:
        named = replace(failure, message=f"On the worker {self._folders.name}: {failure.message}")
        return redact_failure(named, self._folders.env)


async def _no_function(job: Job, resolver: AgentConfigResolver) -> NoReturn:
    raise AssertionError("only agents and commands are sent to workers")
