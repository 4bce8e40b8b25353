"""Takes an operation from its request to its outcome.

Three wrappers go around a handler's `run`, whatever its kind: one waits for a slot, one records the files of its
worktree, and one sends it to a remote worker. An operation that is cancelled gets no outcome, and stays pending.
"""

import errno
import math
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

import anyio

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import (
    AgentDeferred,
    AgentPaused,
    Event,
    OperationCompleted,
    OperationFailed,
    OperationStarted,
)
from piewfd.operations.agent.access import Deferred
from piewfd.operations.context import OperationContext, OverBudget
from piewfd.operations.handler import Handler, Handlers
from piewfd.operations.local import LocalContext
from piewfd.operations.remote.dispatch import RemoteDispatcher, queue_for
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.checkouts import WorktreeLost
from piewfd.system.secrets import redact_failure

_FULL_DISK_RETRY_SECONDS = 2
_SYNC_INTERVAL_SECONDS = 1
_DRY_RUN_OPERATIONS = 100_000  # A dry run spends nothing and its answers never change, so a loop may not end.
_START_FAILURES = (Code.SHELL_FAILED, Code.CONFIG_ERROR)

Work = Callable[[], Awaitable[Json]]


class Executor:
    """Executes the operations of one run in the daemon."""

    def __init__(self, run: RunContext, handlers: Handlers, remote: RemoteDispatcher) -> None:
        self._run = run
        self._handlers = handlers
        self._remote = remote
        self._last_command_at = -math.inf

    async def execute(self, subject: str, options: dict[str, Json], context: LocalContext) -> Event:
        """Carry out the context's operation, and return the outcome to log."""
        operation = context.operation
        await context.worktrees.launch_folder.observe_before(operation)
        try:
            value = await self._value_of(subject, options, context)
            return OperationCompleted(path=operation.path, value=context.pack(value), synced=self._syncs(context))
        except WorkflowError as error:
            return await failure_event(context, error)

    async def _value_of(self, subject: str, options: dict[str, Json], context: LocalContext) -> Json:
        handler = self._handlers[context.operation.request.kind].variant(options)(subject, options, context)
        pool = handler.pool
        if context.is_dry_run and len(self._run.state.operations) > _DRY_RUN_OPERATIONS:
            raise WorkflowError(
                Code.SCRIPT_ERROR,
                f"A dry run stops at {_DRY_RUN_OPERATIONS:,} operations. Its answers never change, so bound any loop "
                "that waits for one.",
            )
        if pool is None:
            return await (handler.simulate() if context.is_dry_run else handler.run())
        if context.is_dry_run:
            return await with_slot(handler.simulate, partial(context.slot, pool), context)
        if handler.may_run_remotely and (queue := queue_for(context.operation, options, self._run.state)):
            handler.check_remote()
            work = partial(self._remote.run, queue, subject, options, context)
            return await with_slot(work, partial(context.slot, pool, is_remote=True), context)
        await handler.start()
        return await with_slot(
            partial(_recording_files, partial(_start, handler, context), context), partial(context.slot, pool), context
        )

    def _syncs(self, context: LocalContext) -> bool:
        """Tell whether a command's outcome waits for its files to reach the disk. In a quick series, only one does."""
        if not context.operation.command.exited or context.operation.is_internal or context.is_dry_run:
            return False
        last, self._last_command_at = self._last_command_at, anyio.current_time()
        return self._last_command_at - last > _SYNC_INTERVAL_SECONDS


async def with_slot(
    work: Work, slot: Callable[[], AbstractAsyncContextManager[None]], context: OperationContext
) -> Json:
    """Do the work in a slot. While it waits for a provider, budget or disk space, it gives the slot up."""
    while True:
        try:
            async with slot():
                return await work()
        except Deferred:
            if context.operation.state in ("running", "waiting_for_child"):
                context.emit(AgentDeferred(path=context.path))
        except OverBudget as over:
            context.emit(AgentPaused(path=context.path, dimensions=over.dimensions))
            await context.wait_for_budget()
        except (WorkflowError, OSError) as error:
            if not _is_full_disk(error):
                raise
            context.warn("The disk ran out of space. Operations that need space wait for it.")
            await anyio.sleep(_FULL_DISK_RETRY_SECONDS)


async def _start(handler: Handler[Any, Any], context: LocalContext) -> Json:
    if not (handler.logs_start or context.operation.is_internal):
        context.emit(OperationStarted(path=context.path))
        await context.flush()
    return await handler.run()


async def _recording_files(work: Work, context: LocalContext) -> Json:
    """Do the work in a worktree that is ready, and commit its edits whether it succeeds or fails."""
    if context.operation.worktree is None or context.operation.is_internal:
        return await work()
    await context.worktrees.prepare(context)
    with context.worktrees.in_use(context.operation):
        try:
            value = await work()
        except WorkflowError:
            await _commit_edits(context)
            raise
        await _commit_edits(context)
    return value


async def _commit_edits(context: LocalContext) -> None:
    """Commit the operation's edits. A failure only warns, because the result is already paid for."""
    if not context.operation.starts:
        return
    with context.shielded():
        try:
            await context.worktrees.commit_after(context.operation)
        except WorktreeLost:
            raise
        except WorkflowError as error:
            context.worktrees.warn_of_uncommitted(context.operation, WorkflowError.of(await _explain(context, error)))


async def failure_event(context: OperationContext, error: WorkflowError) -> OperationFailed:
    """Return the outcome to log for an error, with secrets redacted."""
    return OperationFailed(path=context.path, error=redact_failure(await _explain(context, error), context.env))


async def _explain(context: OperationContext, error: WorkflowError) -> Failure:
    """Replace an error that a missing project folder has caused, since git, shells and Pi each report it obscurely."""
    project, is_in_project = context.launch_folder, context.operation.worktree is None
    needs_project = error.code == Code.WORKTREE_FAILED or (is_in_project and error.code in _START_FAILURES)
    if not needs_project or await anyio.to_thread.run_sync(os.path.exists, project):
        return error.failure
    cause = f"{project}: {os.strerror(errno.ENOENT)}"
    return Failure(error.code, f"The project folder is gone ({cause}). Put it back, and retry the run.")


def _is_full_disk(error: WorkflowError | OSError) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return error.code == Code.STORAGE_FAILED
