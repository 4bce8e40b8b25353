"""Handles `status`, which describes one run."""

import msgspec

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import GetStatus
from piewf_protocol.results import Status
from piewf_protocol.states import INACTIVE
from piewfd.engine.archive.legacy import ReadOnly
from piewfd.engine.retry.family import overtaker_of
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.guards import require_owner
from piewfd.server.peer import Peer
from piewfd.system.clock import now
from piewfd.views.status import legacy
from piewfd.views.status.obstacles import storage_obstacle
from piewfd.views.status.run import status


async def get_status(request: GetStatus, peer: Peer, supervisor: Supervisor) -> Status:
    try:
        run = await supervisor.open(request.run_id)
    except ReadOnly as found:
        if request.context.session_id and (await peer.caller(request.context)).cwd != found.run.state.cwd:
            message = f"The run is another folder's. Use a terminal: piewfctl status {found.run.directory.name[:8]}"
            raise WorkflowError(Code.RUN_NOT_FOUND, message) from None
        return legacy.status(found.run)
    if request.context.session_id and (await peer.caller(request.context)).cwd != run.state.created.cwd:
        require_owner(run.state, request.context)
    attended = bool(supervisor.services.sessions.lines_to(run.state.created.session_id))
    overtaken_by = await overtaker_of(run, supervisor)
    answer = status(run.state, run.directory, now(), attended=attended, overtaken_by=overtaken_by)
    if await run.journal.durable_or_stuck():
        if answer.state in INACTIVE:
            await supervisor.rest(run)  # whoever reads "completed" will look for result.json next
        return answer
    async with run.as_stored() as stored:
        answer = status(stored, run.directory)
    return msgspec.structs.replace(answer, waiting_on=[storage_obstacle(run.journal.trouble)])
