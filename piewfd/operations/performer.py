"""Takes an operation from its request to its logged outcome. A new kind of operation is one more case here."""

from collections.abc import Awaitable, Callable
from functools import partial

from piewf_protocol.base import Json
from piewf_protocol.errors import WorkflowError
from piewf_protocol.events import AgentPaused, OperationCompleted, OperationFailed
from piewfd.operations.agent.attempts import run_agent
from piewfd.operations.agent.options import AgentOptions, agent_options
from piewfd.operations.agent.outfit import Outfitter
from piewfd.operations.job import Job, OverBudget
from piewfd.operations.question import pose
from piewfd.operations.shell import run_shell, shell_options
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.system.secrets import conceal

Work = Callable[[], Awaitable[Json]]


class Performer:
    def __init__(self, outfitter: Outfitter, worktrees: Worktrees) -> None:
        self.outfitter = outfitter
        self._worktrees = worktrees

    async def perform(self, job: Job) -> None:
        """A question stays pending until it is answered. So does anything that is cut off: that is no outcome."""
        journal = job.site.journal
        try:
            if job.operation.request.kind in ("checkpoint", "ask"):
                return pose(job)
            value = await self._when_admitted(job, self._plan(job))
            journal.append(OperationCompleted(path=job.path, value=journal.pack(value)))
        except WorkflowError as error:
            journal.append(OperationFailed(path=job.path, error=conceal(error.failure, job.site.env)))

    def _plan(self, job: Job) -> Work:
        """Judges the options first, so that a mistake waits in no queue."""
        match kind := job.operation.request.kind:
            case "agent":
                return partial(self._agent, job, agent_options(job.options))
            case "shell":
                return partial(run_shell, job, shell_options(job.options))
            case "worktree":
                return partial(self._worktrees.open, job)
            case "commit":
                return partial(self._worktrees.commit, job)
            case _:
                raise AssertionError(kind)

    async def _agent(self, job: Job, options: AgentOptions) -> Json:
        return await run_agent(job, options, self.outfitter)  # read late, since a resume replaces it

    async def _when_admitted(self, job: Job, work: Work) -> Json:
        admission = job.site.admission
        while True:
            try:
                async with admission.slot(job.operation):
                    return await self._committing(job, work)
            except OverBudget as over:
                job.site.journal.append(AgentPaused(path=job.path, dimensions=over.dimensions))
                await admission.budget_changed(job.operation)

    async def _committing(self, job: Job, work: Work) -> Json:
        try:
            value = await work()
        except WorkflowError:
            await self._commit(job)
            raise
        await self._commit(job)
        return value

    async def _commit(self, job: Job) -> None:
        """Neither a stop nor git may cost a result that is paid for. The end of the scope commits again."""
        if job.operation.starts:
            with job.site.seen_through():
                try:
                    await self._worktrees.commit(job)
                except WorkflowError as error:
                    job.site.warn(f"The edits of {job.path} are not committed yet: {error.failure.message}")
