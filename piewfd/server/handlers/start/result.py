"""`wait`, and the answer to a request that sets a run going."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from piewf_protocol.errors import INTERNAL_FAULT, WorkflowError
from piewf_protocol.methods import Fork, Launch, Retry, RetrySubagent, RunSubagent, Start, Wait
from piewf_protocol.results import RunResult
from piewf_protocol.states import INACTIVE
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.caller import Caller
from piewfd.engine.retry.family import overtaker_of
from piewfd.engine.supervisor import Supervisor
from piewfd.server.peer import Peer
from piewfd.views.status.run import result

_Keyed = TypeVar("_Keyed", bound=Launch | Retry | Fork | RunSubagent | RetrySubagent)


async def wait(request: Wait, peer: Peer, supervisor: Supervisor) -> RunResult:
    run = await supervisor.open(request.run_id)
    supervisor.services.sessions.claim(run.state, peer.line)  # a new daemon knows nothing of who launched it
    return await _result(run, peer, supervisor)


async def start_once(
    create: Callable[[_Keyed, Caller, Supervisor], Awaitable[StoredRun]],
    request: _Keyed,
    peer: Peer,
    supervisor: Supervisor,
) -> RunResult:
    """A request that is made again, with its idempotency key, gets the first one's run."""
    caller = await peer.caller(request.context)
    run = await supervisor.once(request.idempotency_key, partial(create, request, caller, supervisor))
    return await started(request, run, peer, supervisor)


async def started(request: Start, run: StoredRun, peer: Peer, supervisor: Supervisor) -> RunResult:
    supervisor.services.sessions.claim(run.state, peer.line)
    if run.state.config.launch_mode == "foreground" if request.wait is None else request.wait:
        return await _result(run, peer, supervisor)
    return RunResult(run.state.run_id, "running", parent_run_id=run.state.created.parent_run_id)


async def _result(run: StoredRun, peer: Peer, supervisor: Supervisor) -> RunResult:
    with peer.patience():
        await supervisor.rest(run)
    if run.state.state not in INACTIVE:
        raise WorkflowError.of(INTERNAL_FAULT)
    value = await run.journal.unpack(run.state.value) if run.state.value else None
    return result(run.state, run.directory, value, await overtaker_of(run, supervisor))
