"""The RPC methods that start a run, check or plan one, or wait for its result."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from piewf_protocol import methods
from piewf_protocol.errors import INTERNAL_FAULT, Code, WorkflowError
from piewf_protocol.events import Choices
from piewf_protocol.results import Checked, Plan, RunResult
from piewf_protocol.states import ENDED, INACTIVE
from piewfd.engine import resume as resumption
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.landing.draft import draft_landing, draft_landing_again
from piewfd.engine.launch.context import Caller
from piewfd.engine.launch.draft import NewRun, draft_launch
from piewfd.engine.launch.language import Submission
from piewfd.engine.live.sharing import family_lock
from piewfd.engine.retry.description import describe
from piewfd.engine.retry.draft import draft_fork, draft_retry, superseding_retry
from piewfd.engine.retry.planner import RetryPlanner
from piewfd.engine.subagent import Task, draft_subagent
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.guards import not_found_as, open_owned_run, require_owner, require_state, state_error
from piewfd.server.peer import Peer
from piewfd.views.status.run import result

_Keyed = methods.Launch | methods.Retry | methods.Fork | methods.Land | methods.RunSubagent | methods.RetrySubagent


async def launch(request: methods.Launch, peer: Peer, supervisor: Supervisor) -> RunResult:
    if request.dry_run and request.idempotency_key:  # A later real launch must not be given the dry run.
        request = msgspec.structs.replace(request, idempotency_key=f"dry run of {request.idempotency_key}")

    async def create(caller: Caller) -> StoredRun:
        languages, paths = supervisor.languages, supervisor.services.daemon_paths
        if request.parent_run_id is None:
            return await supervisor.create(await draft_launch(request, caller, None, languages, paths))
        async with supervisor.locks.on(family_lock(caller.cwd)):
            lender = await open_owned_run(request.parent_run_id, request.context, supervisor, Code.WORKTREE_FAILED)
            return await supervisor.create(await draft_launch(request, caller, lender.state, languages, paths))

    return await _start_once(create, request, peer, supervisor)


async def check(request: methods.Check, peer: Peer, supervisor: Supervisor) -> Checked:
    """Validate a workflow, and run nothing."""
    caller = await peer.caller(request.context)
    choices = caller.choices(Choices(dialect=request.dialect))
    submission = Submission(
        request.script, request.script_path, caller.cwd, caller, choices, request.args, request.goal
    )
    return (await supervisor.languages.validate(submission, thoroughly=True)).report


async def wait(request: methods.Wait, peer: Peer, supervisor: Supervisor) -> RunResult:
    """Wait until the run is inactive, and return its result."""
    run = await supervisor.open(request.run_id)
    supervisor.services.sessions.claim(run.state, peer.session_sink)  # A restarted daemon has lost the launch's claim.
    return await _result(run, peer, supervisor)


async def _start_once(
    create: Callable[[Caller], Awaitable[StoredRun]], request: _Keyed, peer: Peer, supervisor: Supervisor
) -> RunResult:
    """Create a run and respond. A repeated request with the same idempotency key gets the same run."""
    caller = await peer.caller(request.context)
    run = await supervisor.once(request.idempotency_key, partial(create, caller))
    return await _response(request, run, peer, supervisor)


async def _response(request: methods.Start, run: StoredRun, peer: Peer, supervisor: Supervisor) -> RunResult:
    """Return the run's result if the client waits for that, or else only its ID."""
    supervisor.services.sessions.claim(run.state, peer.session_sink)
    if run.state.config.launch_mode == "foreground" if request.wait is None else request.wait:
        return await _result(run, peer, supervisor)
    return RunResult(run.state.run_id, "running", parent_run_id=run.state.created.parent_run_id)


async def _result(run: StoredRun, peer: Peer, supervisor: Supervisor) -> RunResult:
    with peer.cancel_on_disconnect():
        await supervisor.wait_until_inactive(run)
    if run.state.state not in INACTIVE:
        raise WorkflowError.of(INTERNAL_FAULT)
    value = await run.journal.unpack(run.state.value) if run.state.value else None
    return result(run.state, run.directory, value, await superseding_retry(run, supervisor))


async def resume(request: methods.Resume, peer: Peer, supervisor: Supervisor) -> RunResult:
    """Resume a run that is paused, interrupted or out of budget."""
    caller = await peer.caller(request.context)
    with not_found_as(Code.RESUME_INCOMPATIBLE):
        async with supervisor.lock_run(request.run_id) as run:
            state, since = run.state, run.state.seq
            require_owner(state, request.context)
            require_state(state, request.expected_state)
            if state.state in ENDED or state.stopping or (not state.is_resumable and request.budget is None):
                raise state_error(state, Code.RESUME_INCOMPATIBLE, ", so there is nothing to resume")
            supervisor.services.sessions.claim(state, peer.session_sink)
            if proposal_id := await resumption.resume(request, run, caller, supervisor):
                return RunResult(state.run_id, "awaiting_approval", proposal_id=proposal_id, since=since)
    return msgspec.structs.replace(await _response(request, run, peer, supervisor), since=since)


async def retry(request: methods.Retry, peer: Peer, supervisor: Supervisor) -> RunResult:
    async def create(caller: Caller) -> StoredRun:
        source = await open_owned_run(request.run_id, request.context, supervisor, Code.RESUME_INCOMPATIBLE)
        async with supervisor.locks.on(family_lock(source.state.created.cwd)):
            if source.state.created.lands and not (request.script or request.script_path or request.rerun):
                source = await _retriable(request, caller, supervisor)
                return await supervisor.create(await draft_landing_again(request, source, caller, supervisor))
            draft, _ = await _draft_retry(request, caller, supervisor)
            return await supervisor.create(draft)

    return await _start_once(create, request, peer, supervisor)


async def plan(request: methods.PlanRetry, peer: Peer, supervisor: Supervisor) -> Plan:
    """Say what a retry would reuse and what it would run, without starting it."""
    as_retry = methods.Retry(**msgspec.structs.asdict(request))
    draft, planner = await _draft_retry(as_retry, await peer.caller(request.context), supervisor)
    described = describe(planner)
    return msgspec.structs.replace(described, notes=[*draft.context.warnings, *described.notes])


async def fork(request: methods.Fork, peer: Peer, supervisor: Supervisor) -> RunResult:
    async def create(caller: Caller) -> StoredRun:
        found = (await supervisor.archive.find(request.run_id)).summary
        async with supervisor.locks.on(family_lock(found.cwd)):
            source = await open_owned_run(found.run_id, request.context, supervisor, Code.RUN_NOT_FOUND)
            return await supervisor.create(await draft_fork(request, source, caller, supervisor))

    return await _start_once(create, request, peer, supervisor)


async def _draft_retry(request: methods.Retry, caller: Caller, supervisor: Supervisor) -> tuple[NewRun, RetryPlanner]:
    return await draft_retry(request, await _retriable(request, caller, supervisor), caller, supervisor)


async def _retriable(request: methods.Retry, caller: Caller, supervisor: Supervisor) -> StoredRun:
    source = await open_owned_run(request.run_id, request.context, supervisor, Code.RESUME_INCOMPATIBLE)
    require_state(source.state, request.expected_state)
    may_take_any = request.by_person or not caller.session_id
    retriable = ENDED if may_take_any else {"failed", "completed"} if source.state.nulls else {"failed"}
    if source.state.state not in retriable:
        raise state_error(source.state, Code.RESUME_INCOMPATIBLE, ", so it cannot be retried from here")
    return source


async def land(request: methods.Land, peer: Peer, supervisor: Supervisor) -> RunResult:
    async def create(caller: Caller) -> StoredRun:
        found = (await supervisor.archive.find(request.run_id)).summary
        async with supervisor.locks.on(family_lock(found.cwd)):
            source = await open_owned_run(found.run_id, request.context, supervisor, Code.RUN_NOT_FOUND)
            return await supervisor.create(await draft_landing(request, source, caller, supervisor))

    return await _start_once(create, request, peer, supervisor)


async def run_subagent(request: methods.RunSubagent, peer: Peer, supervisor: Supervisor) -> RunResult:
    """Start a run of one agent. The other methods treat it like any run."""
    task = Task(request.prompt, request.options, request.worktree)
    return await _start_subagent(task, request, peer, supervisor)


async def retry_subagent(request: methods.RetrySubagent, peer: Peer, supervisor: Supervisor) -> RunResult:
    """Start a failed or stopped subagent's task again, as a new run."""
    source = await supervisor.open(request.run_id)
    state = source.state
    require_owner(state, request.context)
    if not state.created.subagent:
        raise WorkflowError(Code.RUN_NOT_FOUND, f"{state.short_id} is a workflow, not a subagent. Retry it as one.")
    if state.state not in ("failed", "stopped"):
        message = f"The subagent is {state.state}. Only a failed or stopped one is retried."
        raise WorkflowError(Code.AGENT_FAILED, message)
    if request.foreground is None:
        request = msgspec.structs.replace(request, foreground=state.config.launch_mode == "foreground")
    task = await source.journal.read(state.created.args, Task)
    return await _start_subagent(task, request, peer, supervisor)


async def _start_subagent(
    task: Task, request: methods.RunSubagent | methods.RetrySubagent, peer: Peer, supervisor: Supervisor
) -> RunResult:
    async def create(caller: Caller) -> StoredRun:
        async with supervisor.locks.on(f"subagents of {caller.session_id}"):  # This keeps the count exact.
            return await supervisor.create(await draft_subagent(task, request, caller, supervisor))

    return await _start_once(create, request, peer, supervisor)
