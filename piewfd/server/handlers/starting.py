"""The methods that make a run, `workflow`, `retry` and `fork`, and those that only look ahead, `check` and `plan`."""

from functools import partial

import msgspec

from piewf_protocol.errors import Code
from piewf_protocol.events import Choices
from piewf_protocol.methods import Check, Fork, Launch, PlanRetry, Retry
from piewf_protocol.results import Checked, Plan, RunResult
from piewf_protocol.states import ENDED
from piewfd.runs.archive import Record
from piewfd.runs.launch.caller import Caller
from piewfd.runs.launch.draft import Draft, draft_launch
from piewfd.runs.launch.submission import Submission
from piewfd.runs.launch.vetting import vet
from piewfd.runs.retry.draft import draft_retry
from piewfd.runs.retry.family import family_lock, family_of
from piewfd.runs.retry.fork import draft_fork
from piewfd.runs.retry.plan import describe
from piewfd.runs.retry.rehearsal import Rehearsal
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers.guards import not_found_as, require_expected, require_owner, wrong_state
from piewfd.server.handlers.looking import started
from piewfd.server.peer import Peer


async def launch(request: Launch, peer: Peer, supervisor: Supervisor) -> RunResult:
    if request.dry_run and request.idempotency_key:  # or the real launch that follows would be given this run
        request = msgspec.structs.replace(request, idempotency_key=f"dry run of {request.idempotency_key}")
    create = partial(_launch, request, await peer.caller(request.context), supervisor)
    return await started(request, await supervisor.once(request.idempotency_key, create), peer, supervisor)


async def retry(request: Retry, peer: Peer, supervisor: Supervisor) -> RunResult:
    create = partial(_retry, request, await peer.caller(request.context), supervisor)
    return await started(request, await supervisor.once(request.idempotency_key, create), peer, supervisor)


async def fork(request: Fork, peer: Peer, supervisor: Supervisor) -> RunResult:
    create = partial(_fork, request, await peer.caller(request.context), supervisor)
    return await started(request, await supervisor.once(request.idempotency_key, create), peer, supervisor)


async def check(request: Check, peer: Peer, supervisor: Supervisor) -> Checked:
    caller = await peer.caller(request.context)
    choices = caller.choices(Choices(dialect=request.dialect))
    submission = Submission(
        request.script, request.script_path, caller.cwd, caller, choices, request.args, request.goal
    )
    return (await vet(submission, supervisor.services, thoroughly=True)).report


async def plan(request: PlanRetry, peer: Peer, supervisor: Supervisor) -> Plan:
    as_retry = Retry(**msgspec.structs.asdict(request))
    draft, rehearsal = await _draft_retry(as_retry, await peer.caller(request.context), supervisor)
    described = describe(rehearsal)
    return msgspec.structs.replace(described, notes=[*draft.ground.warnings, *described.notes])


async def _launch(request: Launch, caller: Caller, supervisor: Supervisor) -> Record:
    if request.parent_run_id is None:
        return await supervisor.create(await draft_launch(request, caller, None, supervisor.services))
    async with supervisor.locks.on(family_lock(caller.cwd)):
        lender = await _open_as(Code.WORKTREE_FAILED, request.parent_run_id, request, supervisor)
        return await supervisor.create(await draft_launch(request, caller, lender.state, supervisor.services))


async def _retry(request: Retry, caller: Caller, supervisor: Supervisor) -> Record:
    source = await _open_as(Code.RESUME_INCOMPATIBLE, request.run_id, request, supervisor)
    async with supervisor.locks.on(family_lock(source.state.created.cwd)):
        draft, _ = await _draft_retry(request, caller, supervisor)
        return await supervisor.create(draft)


async def _fork(request: Fork, caller: Caller, supervisor: Supervisor) -> Record:
    found = await supervisor.archive.find(request.run_id)
    async with supervisor.locks.on(family_lock(found.summary.cwd)):
        source = await supervisor.open(found.summary.run_id)
        require_owner(source.state, request.context)
        draft = await draft_fork(request, source, caller, supervisor.archive, supervisor.services)
        return await supervisor.create(draft)


async def _draft_retry(request: Retry, caller: Caller, supervisor: Supervisor) -> tuple[Draft, Rehearsal]:
    source = await _open_as(Code.RESUME_INCOMPATIBLE, request.run_id, request, supervisor)
    require_expected(source.state, request.expected_state)
    may_take_any = request.by_person or not caller.session_id
    if source.state.state not in (
        ENDED if may_take_any else {"failed", "completed"} if source.state.nulls else {"failed"}
    ):
        raise wrong_state(source.state, Code.RESUME_INCOMPATIBLE, ", so it cannot be retried from here")
    return await draft_retry(
        request, await family_of(source, supervisor), caller, supervisor.archive, supervisor.services
    )


async def _open_as(code: Code, run_id: str, request: Launch | Retry, supervisor: Supervisor) -> Record:
    with not_found_as(code):
        run = await supervisor.open(run_id)
        require_owner(run.state, request.context)
    return run
