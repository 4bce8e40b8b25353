"""Runs an operation on remote workers, in as many attempts as it takes. Each goes on from what the last one saved."""

import hashlib
from collections.abc import Iterable

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Choices, OperationFailed, Payload, RemoteDispatched, TranscriptPosition
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.agent import handles
from piewfd.operations.local import LocalContext
from piewfd.operations.remote.cluster import Cluster
from piewfd.operations.remote.monitor import RemoteMonitor, refs_for
from piewfd.operations.remote.wire import TaskSpec, TranscriptChunk
from piewfd.operations.run_context import RunContext
from piewfd.operations.worktree.recording import message_for
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.store.journal import Journal
from piewfd.workspaces.git import Git

OWN_WORKTREE = "remote"
"""The worktree that stands in for the launch folder, which remote work never writes to."""

_LOSSES_TO_FAIL = 4


def queue_for(operation: Operation, options: dict[str, Json], state: RunState) -> str | None:
    """Return the queue of the workers that an agent or a command goes to, or None if it runs here."""
    return None if operation.policy.local else options.get("on") or state.created.config.choices.on


async def is_remote(agent: Operation, state: RunState, journal: Journal) -> bool:
    """Tell whether an agent is for remote workers, even if it has not been sent yet."""
    options = msgspec.json.decode(await journal.unpack(agent.request.request))["options"]
    return queue_for(agent, options, state) is not None


class RemoteDispatcher:
    """Sends one run's operations to remote workers, and cancels them there."""

    def __init__(self, run: RunContext, cluster: Cluster, worktrees: Worktrees) -> None:
        self._run, self._cluster, self._worktrees = run, cluster, worktrees

    async def run(self, queue: str, subject: str, options: dict[str, Json], context: LocalContext) -> Json:
        """Have a worker carry out the operation, and return its value."""
        operation = context.operation
        sent = {name: value for name, value in options.items() if name != "on"}
        env = sent.pop("env", {}) if operation.request.kind == "shell" else {}  # Secrets must not be pushed to git.
        while True:
            if is_new := not operation.is_remote:
                await self._dispatch(queue, subject, sent, context)
            if outcome := await self._monitor(operation).run(context, env, is_new=is_new):
                if isinstance(outcome, OperationFailed):
                    raise WorkflowError.of(outcome.error)
                return outcome.value.value
            if operation.remote and operation.remote.losses >= _LOSSES_TO_FAIL:
                raise WorkflowError(
                    Code.WORKER_UNRESPONSIVE,
                    f"{_LOSSES_TO_FAIL} workers in a row stopped responding during `{operation.request.title}`. "
                    f"The last was {operation.remote.worker}. Check their logs and their free memory. If they were "
                    "only slow, raise `heartbeat_seconds` under [cluster] in daemon.toml.",
                )

    async def cancel(self, operations: Iterable[Operation]) -> None:
        """Stop the workers that have any of these. Cancelling a task does not, because they outlive a shutdown."""
        async with anyio.create_task_group() as tasks:
            for operation in [each for each in operations if each.is_remote]:
                tasks.start_soon(self._monitor(operation).abandon)

    def _monitor(self, operation: Operation) -> RemoteMonitor:
        return RemoteMonitor(self._run, operation, self._cluster, self._worktrees)

    async def _dispatch(self, queue: str, subject: str, options: dict[str, Json], context: LocalContext) -> None:
        """Commit the files and the task, and log that. The monitor does the rest, as it would after a crash."""
        state, operation = self._run.state, context.operation
        address, remote = await self._cluster.require(state.created, context.env)
        if operation.is_agent:
            await context.wait_out_daily_cap()
        _require_budget(context)
        name = operation.worktree or OWN_WORKTREE
        files = await self._worktrees.export(name, follows_launch_folder=operation.worktree is None)
        refs, task = refs_for(self._run, remote), await self._task(subject, options, name, context)
        commit = await refs.wrap(replace(task, branches=await _merged_branches(refs.git, files)), files)
        _require_budget(context)  # another agent may have taken the last launch meanwhile
        number = operation.remote.number + 1 if operation.remote else 1
        identity = msgspec.json.encode([state.run_id, operation.path, operation.request.digest, number])
        id = hashlib.sha256(identity).hexdigest()[:32]
        context.emit(
            RemoteDispatched(
                path=operation.path, queue=queue, id=id, address=address, remote=remote, worktree=name, commit=commit
            )
        )

    async def _task(self, subject: str, options: dict[str, Json], worktree: str, context: LocalContext) -> TaskSpec:
        state, operation, choices = self._run.state, context.operation, context.config.choices
        request, agent = operation.request, operation.agent
        transcript, after = agent.attempts[-1].transcript if agent.attempts else None, agent.starts_from
        if after:
            transcript = await handles.transcript_to_extend(context, after)
            after = TranscriptPosition(state.run_id, transcript, after.entry)
        file, turn = anyio.Path(context.directory, transcript or ""), request.turn
        chunk = TranscriptChunk(transcript, 0, await file.read_bytes()) if transcript and await file.exists() else None
        return TaskSpec(
            workflow=state.created.name,
            language=state.created.language,
            commit_message=message_for(self._run, request),
            request=replace(request, request=Payload(), parent=None, turn=turn and replace(turn, follows=None)),
            number=operation.number,
            subject=subject,
            options=options,
            choices=Choices(trusted=state.config.relies_on_trust, model=choices.model, tools=choices.tools),
            sandbox=state.created.sandbox,
            worktree=replace(state.worktrees[worktree], preparation=list(self._run.policy.prepare_steps)),
            budget=state.budget.limits,
            usage=state.usage(),
            starts=operation.starts,
            attempts=agent.attempts,
            failover=agent.failover,
            after=after,
            transcript=chunk,
            stall_ms=context.stall_ms,
        )


def _require_budget(context: LocalContext) -> None:
    if context.operation.is_agent:
        attempts = context.operation.agent.attempts
        context.check_budget(launch=not attempts or attempts[-1].error is not None)


async def _merged_branches(git: Git, files: str) -> dict[str, str]:
    """List the branches in the history that is sent, so that `git diff main` works on the worker at no extra cost."""
    listed = await git(
        "for-each-ref", f"--merged={files}", "--format=%(refname) %(objectname)", "refs/heads", "refs/remotes"
    )
    pairs = (line.rsplit(" ", 1) for line in listed.split("\n") if line)
    return {ref: commit for ref, commit in pairs if not ref.startswith("refs/heads/piewf/")}
