"""`retry`, `plan` and `fork`: a new run that reuses what an earlier one completed."""

import msgspec

from piewf_protocol.errors import Code
from piewf_protocol.methods import Fork, PlanRetry, Retry
from piewf_protocol.results import Plan, RunResult
from piewf_protocol.states import ENDED
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.caller import Caller
from piewfd.engine.launch.draft import NewRun
from piewfd.engine.retry.draft import draft_retry
from piewfd.engine.retry.family import family_lock, family_of
from piewfd.engine.retry.fork import draft_fork
from piewfd.engine.retry.plan import describe
from piewfd.engine.retry.planner import RetryPlanner
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.guards import open_own, require_expected, require_owner, wrong_state
from piewfd.server.handlers.start.result import start_once
from piewfd.server.peer import Peer


async def retry(request: Retry, peer: Peer, supervisor: Supervisor) -> RunResult:
    return await start_once(_retry, request, peer, supervisor)


async def plan(request: PlanRetry, peer: Peer, supervisor: Supervisor) -> Plan:
    as_retry = Retry(**msgspec.structs.asdict(request))
    draft, planner = await _draft_retry(as_retry, await peer.caller(request.context), supervisor)
    described = describe(planner)
    return msgspec.structs.replace(described, notes=[*draft.context.warnings, *described.notes])


async def fork(request: Fork, peer: Peer, supervisor: Supervisor) -> RunResult:
    return await start_once(_fork, request, peer, supervisor)


async def _retry(request: Retry, caller: Caller, supervisor: Supervisor) -> StoredRun:
    source = await open_own(request.run_id, request.context, supervisor, otherwise=Code.RESUME_INCOMPATIBLE)
    async with supervisor.locks.on(family_lock(source.state.created.cwd)):
        draft, _ = await _draft_retry(request, caller, supervisor)
        return await supervisor.create(draft)


async def _fork(request: Fork, caller: Caller, supervisor: Supervisor) -> StoredRun:
    found = await supervisor.archive.find(request.run_id)
    async with supervisor.locks.on(family_lock(found.summary.cwd)):
        source = await supervisor.open(found.summary.run_id)
        require_owner(source.state, request.context)
        draft = await draft_fork(request, source, caller, supervisor)
        return await supervisor.create(draft)


async def _draft_retry(request: Retry, caller: Caller, supervisor: Supervisor) -> tuple[NewRun, RetryPlanner]:
    source = await open_own(request.run_id, request.context, supervisor, otherwise=Code.RESUME_INCOMPATIBLE)
    require_expected(source.state, request.expected_state)
    may_take_any = request.by_person or not caller.session_id
    retriable = ENDED if may_take_any else {"failed", "completed"} if source.state.nulls else {"failed"}
    if source.state.state not in retriable:
        raise wrong_state(source.state, Code.RESUME_INCOMPATIBLE, ", so it cannot be retried from here")
    return await draft_retry(request, await family_of(source, supervisor), caller, supervisor)
