"""A remote operation: as many trips as it takes to get an outcome. Each goes on from what the last one saved."""

import hashlib

import anyio
import msgspec
from msgspec.structs import replace

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Choices, OperationFailed, Payload, RemoteDispatched, TranscriptPosition
from piewfd.operations.agent import turns
from piewfd.operations.job import Job
from piewfd.operations.remote.cluster import Cluster
from piewfd.operations.remote.trip import RemoteMonitor, refs_for
from piewfd.operations.remote.wire import TaskSpec, TranscriptChunk
from piewfd.operations.worktree.worktrees import Worktrees
from piewfd.workspaces.git import Git

OWN_WORKTREE = "remote"
"""Stands in for the launch folder, which is never written to."""

_LOSSES_TO_FAIL = 4


async def run_remotely(job: Job, queue: str, cluster: Cluster, worktrees: Worktrees) -> Json:
    operation = job.operation
    while True:
        if is_new := not operation.is_remote:
            await _dispatch(job, queue, cluster, worktrees)
        if outcome := await RemoteMonitor(job, cluster, worktrees).make(is_new=is_new):
            if isinstance(outcome, OperationFailed):
                raise WorkflowError.of(outcome.error)
            return outcome.value.value
        if operation.remote and operation.remote.losses >= _LOSSES_TO_FAIL:
            raise WorkflowError(
                Code.WORKER_UNRESPONSIVE,
                f"{_LOSSES_TO_FAIL} workers in a row fell silent under `{operation.request.title}`, the last being "
                f"{operation.remote.worker}. See their logs: is memory short? If they were only slow, raise "
                "`heartbeat_seconds` under [cluster] in daemon.toml.",
            )


async def _dispatch(job: Job, queue: str, cluster: Cluster, worktrees: Worktrees) -> None:
    """Only logs it. The trip does the rest, as it would after a crash."""
    state, operation = job.site.state, job.operation
    address, remote = await cluster.require(state.created, job.site.env)
    if operation.request.kind == "agent":
        await job.site.admission.wait_out_cap()
    _require_budget(job)
    name = operation.worktree or OWN_WORKTREE
    files = await worktrees.export(name, follows_launch_folder=operation.worktree is None)
    attempt_refs = refs_for(job, remote)
    commit = await attempt_refs.wrap(
        replace(await _order(job, name), branches=await _branches(attempt_refs.git, files)), files
    )
    _require_budget(job)  # another may have taken the last launch meanwhile
    identity = [
        state.run_id,
        job.path,
        operation.request.digest,
        operation.remote.number + 1 if operation.remote else 1,
    ]
    id = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:32]
    job.site.journal.append(
        RemoteDispatched(
            path=job.path, queue=queue, id=id, address=address, remote=remote, worktree=name, commit=commit
        )
    )


def _require_budget(job: Job) -> None:
    if job.operation.request.kind == "agent":
        attempts = job.operation.agent.attempts
        job.site.admission.allow_model_work(launch=not attempts or attempts[-1].error is not None)


async def _branches(git: Git, files: str) -> dict[str, str]:
    """So that `git diff main` works there, at no cost in what is pushed."""
    listed = await git(
        "for-each-ref", f"--merged={files}", "--format=%(refname) %(objectname)", "refs/heads", "refs/remotes"
    )
    pairs = (line.rsplit(" ", 1) for line in listed.split("\n") if line)
    return {ref: commit for ref, commit in pairs if not ref.startswith("refs/heads/piewf/")}


async def _order(job: Job, worktree: str) -> TaskSpec:
    state, operation, choices = job.site.state, job.operation, job.site.state.config.choices
    session, after = (
        operation.agent.attempts[-1].transcript if operation.agent.attempts else None,
        operation.agent.starts_from,
    )
    if after:
        session = await turns.transcript_to_extend(job, after)
        after = TranscriptPosition(state.run_id, session, after.entry)
    file = anyio.Path(job.site.journal.directory, session or "")
    request = operation.request
    left_out = ("on", "env") if request.kind == "shell" else ("on",)
    return TaskSpec(
        workflow=state.created.name,
        request=replace(
            request, request=Payload(), parent=None, turn=request.turn and replace(request.turn, follows=None)
        ),
        number=operation.number,
        subject=job.subject,
        options={name: value for name, value in job.options.items() if name not in left_out},
        choices=Choices(trusted=state.config.relies_on_trust, model=choices.model, tools=choices.tools),
        sandbox=state.created.sandbox,
        worktree=replace(state.worktrees[worktree], preparation=job.site.preparation),
        budget=state.budget.limits,
        usage=state.usage(),
        starts=operation.starts,
        attempts=operation.agent.attempts,
        failover=operation.agent.failover,
        after=after,
        transcript=TranscriptChunk(session, 0, await file.read_bytes()) if session and await file.exists() else None,
    )
