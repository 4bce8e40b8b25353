"""`subagent.run` and `subagent.retry`. Every other method treats a subagent as the run that it is."""

from functools import partial

import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import RetrySubagent, RunSubagent
from piewf_protocol.results import RunResult
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.caller import Caller
from piewfd.engine.subagent.draft import Task, draft_subagent
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.guards import require_owner
from piewfd.server.handlers.start.result import start_once
from piewfd.server.peer import Peer


async def run(request: RunSubagent, peer: Peer, supervisor: Supervisor) -> RunResult:
    task = Task(request.prompt, request.options, request.worktree)
    return await start_once(partial(_create, task), request, peer, supervisor)


async def retry(request: RetrySubagent, peer: Peer, supervisor: Supervisor) -> RunResult:
    source = await supervisor.open(request.run_id)
    state = source.state
    require_owner(state, request.context)
    if not state.created.subagent:
        raise WorkflowError(Code.RUN_NOT_FOUND, f"{state.short_id} is a workflow, not a subagent. Retry it as one.")
    if state.state not in ("failed", "stopped"):
        raise WorkflowError(
            Code.AGENT_FAILED, f"The subagent is {state.state}. Only a failed or stopped one is retried."
        )
    if request.foreground is None:
        request = msgspec.structs.replace(request, foreground=state.config.launch_mode == "foreground")
    task = msgspec.json.decode(await source.journal.unpack(state.created.args), type=Task)
    return await start_once(partial(_create, task), request, peer, supervisor)


async def _create(
    task: Task, request: RunSubagent | RetrySubagent, caller: Caller, supervisor: Supervisor
) -> StoredRun:
    async with supervisor.locks.on(f"subagents of {caller.session_id}"):  # so that they are counted one by one
        return await supervisor.create(await draft_subagent(task, request, caller, supervisor))
