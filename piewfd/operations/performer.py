"""Takes an operation from its request to its logged outcome. A new kind of operation is one more case in `_plan`."""

import errno
import math
import os
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

import anyio

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import AgentDeferred, AgentPaused, OperationCompleted, OperationFailed
from piewf_protocol.scope import is_of_graph
from piewfd.harnesses.options import agent_options
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.languages.graph.operations.closing import close_stage
from piewfd.languages.graph.operations.reports import find_reports
from piewfd.model.operation import Operation
from piewfd.operations import waits
from piewfd.operations.agent.access import Deferred
from piewfd.operations.agent.attempts import run_agent
from piewfd.operations.agent.children import ChildAgents
from piewfd.operations.agent.saving import Saver
from piewfd.operations.dry.simulation import is_simulated, simulate
from piewfd.operations.job import Job, OverBudget, Site
from piewfd.operations.question import pose
from piewfd.operations.remote.cluster import Cluster
from piewfd.operations.remote.dispatch import run_remotely
from piewfd.operations.remote.eligibility import queue_of, refuse_if_unfit
from piewfd.operations.remote.trip import cancel_remote
from piewfd.operations.sessions import Sessions
from piewfd.operations.shell.command import run_shell
from piewfd.operations.shell.options import refuse_keep_alive_in, shell_options
from piewfd.operations.tool import run_tool, tool_call
from piewfd.operations.worktree.keeper import WorktreeLost
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.system.secrets import redact_failure

_DISK_SECONDS = 2
_QUICK_SECONDS = 1
_START_FAULTS = (Code.SHELL_FAILED, Code.CONFIG_ERROR)

Work = Callable[[], Awaitable[Json]]
RunFunction = Callable[[Job, AgentConfigResolver], Awaitable[Json]]
"""A function is a program too, so playing one is for the layer above."""


class Performer:
    def __init__(
        self,
        resolver: AgentConfigResolver,
        worktrees: Worktrees,
        sessions: Sessions,
        run_function: RunFunction,
        children_of: Callable[[Job], ChildAgents],
        cluster: Cluster,
    ) -> None:
        self.resolver = resolver
        self._worktrees = worktrees
        self._sessions = sessions
        self._run_function = run_function
        self._children_of = children_of
        self._cluster = cluster
        self._last_command_at = -math.inf

    async def perform(self, job: Job) -> None:
        """A question stays pending until it is answered. So does anything that is cut off: that is no outcome."""
        journal = job.site.journal
        await self._worktrees.observe_launch_folder(job)
        try:
            match job.operation.request.kind:
                case "checkpoint" | "ask":
                    return await pose(job)
                case _ if await is_simulated(job, self.resolver):
                    value = await simulate(job, self.resolver)
                case _ if queue := queue_of(job):
                    value = await self._remotely(job, queue)
                case "function":
                    value = await self._function(job)
                case "agent":
                    value = await self._agent(job)
                case "wait":
                    value = await waits.wait(job)
                case _:
                    value = await self._when_admitted(job, self._plan(job))
            journal.append(
                OperationCompleted(path=job.path, value=journal.pack(value), synced=self._is_worth_a_sync(job))
            )
        except WorkflowError as error:
            journal.append(
                OperationFailed(path=job.path, error=redact_failure(await _explained(job, error), job.site.env))
            )

    def _is_worth_a_sync(self, job: Job) -> bool:
        """A command's outcome waits for its files to reach the disk, unless another ended just before it."""
        if job.operation.request.kind != "shell" or job.site.state.created.dry_run:
            return False
        last, self._last_command_at = self._last_command_at, anyio.current_time()
        return self._last_command_at - last > _QUICK_SECONDS

    async def recall(self, site: Site, operations: Iterable[Operation]) -> None:
        """Cancelling an operation's task leaves a worker at it, as a shutdown must. This is what stops the worker."""
        await cancel_remote(site, operations, self._cluster, self._worktrees)

    def _plan(self, job: Job) -> Work:
        """Judges the options first, so that a mistake waits in no queue."""
        match kind := job.operation.request.kind:
            case "shell":
                options = shell_options(job.options, job.operation.request.scope)
                refuse_keep_alive_in(job.site.state.created.sandbox.provider, options)
                return partial(run_shell, job, options)
            case "tool":
                return partial(run_tool, job, tool_call(job), self._sessions)
            case "worktree":
                return partial(self._worktrees.open, job)
            case "random":
                return waits.draw
            case "report":
                return partial(find_reports, job)
            case "commit" if is_of_graph(job.operation.request.scope):
                return partial(close_stage, job, self._worktrees)
            case "commit":
                return partial(self._worktrees.commit_after, job)
            case "agent" | "function" | "wait" | "checkpoint" | "ask":
                raise AssertionError("`perform` has seen to it")
            case _:
                raise AssertionError(kind)

    async def _agent(self, job: Job) -> Json:
        options, children = agent_options(job.options), self._children_of(job)

        async def work() -> Json:
            try:
                resolver = self.resolver  # read late, since a resume replaces it
                value = await run_agent(job, options, resolver, children, Saver(job, self._worktrees.save_files))
            except WorkflowError as error:
                if not _is_full_disk(error):
                    await children.cancel()
                raise
            await children.cancel()
            return value

        await children.resume()
        return await self._when_admitted(job, work)

    async def _remotely(self, job: Job, queue: str) -> Json:
        refuse_if_unfit(job)
        work = partial(run_remotely, job, queue, self._cluster, self._worktrees)
        return await self._when_admitted(job, work, is_remote=True)

    async def _function(self, job: Job) -> Json:
        """It waits its turn, but holds no slot: its children need those."""
        async with job.site.admission.slot(job.operation):
            pass
        return await self._run_function(job, self.resolver)

    async def _when_admitted(self, job: Job, work: Work, *, is_remote: bool = False) -> Json:
        admission = job.site.admission
        while True:
            try:
                async with admission.slot(job.operation, is_remote=is_remote):
                    return await (work() if is_remote else self._committing(job, work))
            except Deferred:
                if job.operation.state in ("running", "waiting_for_child"):
                    job.site.journal.append(AgentDeferred(path=job.path))
            except OverBudget as over:
                job.site.journal.append(AgentPaused(path=job.path, dimensions=over.dimensions))
                await admission.budget_changed(job.operation)
            except (WorkflowError, OSError) as error:
                if not _is_full_disk(error):
                    raise
                job.site.warn("The disk has been full. Operations that need space wait for it.")
                await anyio.sleep(_DISK_SECONDS)

    async def _committing(self, job: Job, work: Work) -> Json:
        if job.operation.worktree is None or job.operation.is_internal:
            return await work()
        await self._worktrees.prepare(job)
        try:
            value = await work()
        except WorkflowError:
            await self._commit_work(job)
            raise
        await self._commit_work(job)
        return value

    async def _commit_work(self, job: Job) -> None:
        if job.operation.starts:
            with job.site.grace.to_finish():  # a stop must not cost a result that is paid for
                try:
                    await self._worktrees.commit_after(job)
                except WorktreeLost:
                    raise
                except WorkflowError as error:
                    self._worktrees.warn_of_uncommitted(job, WorkflowError.of(await _explained(job, error)))


async def _explained(job: Job, error: WorkflowError) -> Failure:
    """Git, a shell and Pi each have words of their own for a project that has vanished, and none says so."""
    project = job.site.state.created.cwd
    needs_it = error.code == Code.WORKTREE_FAILED or (job.operation.worktree is None and error.code in _START_FAULTS)
    if not needs_it or await anyio.to_thread.run_sync(os.path.exists, project):
        return error.failure
    cause = f"{project}: {os.strerror(errno.ENOENT)}"
    return Failure(error.code, f"The project folder is gone ({cause}). Put it back, and retry the run.")


def _is_full_disk(error: WorkflowError | OSError) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return error.code == Code.STORAGE_FAILED
