"""Takes an operation from its request to its logged outcome. A new kind of operation is one more case here."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import assert_never

import anyio

from piewf_protocol.base import VALUE_LIMIT, Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import OperationCompleted, OperationFailed
from piewfd.operations.agent.attempts import run_agent
from piewfd.operations.agent.options import agent_options
from piewfd.operations.agent.outfit import Outfitter
from piewfd.operations.job import Job
from piewfd.operations.shell import run_shell, shell_options
from piewfd.operations.worktree.worktrees import Worktrees

Work = Callable[[], Awaitable[Json]]


class Performer:
    def __init__(self, outfitter: Outfitter, worktrees: Worktrees) -> None:
        self._outfitter = outfitter
        self._worktrees = worktrees

    async def perform(self, job: Job) -> None:
        """If this is cancelled, the operation stays pending: being cut off is no outcome."""
        journal = job.site.journal
        try:
            work = self._plan(job)
            async with job.site.admission.slot(job.operation):
                value = journal.pack(await self._committing(job, work))
            if (value.size or 0) > VALUE_LIMIT:
                raise WorkflowError(Code.RPC_LIMIT_EXCEEDED, "The result is over 10 MB as JSON. Keep it in a file.")
            journal.append(OperationCompleted(path=job.path, value=value))
        except WorkflowError as error:
            journal.append(OperationFailed(path=job.path, error=error.failure))

    def _plan(self, job: Job) -> Work:
        """Judges the options first, so that a mistake waits in no queue."""
        match kind := job.operation.request.kind:
            case "agent":
                return partial(run_agent, job, agent_options(job.options), self._outfitter)
            case "shell":
                return partial(run_shell, job, shell_options(job.options))
            case "worktree":
                return partial(self._worktrees.open, job)
            case "commit":
                return partial(self._worktrees.commit, job)
            case "checkpoint" | "ask":
                raise WorkflowError(Code.INVALID_METADATA, f"This version of piewfd cannot run {kind}().")
            case _:
                assert_never(kind)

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
            with anyio.CancelScope(shield=True):
                try:
                    await self._worktrees.commit(job)
                except WorkflowError as error:
                    job.site.warn(f"The edits of {job.path} are not committed yet: {error.failure.message}")
