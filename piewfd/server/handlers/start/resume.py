"""`resume`: lets a paused, interrupted or exhausted run go on."""

import msgspec

from piewf_protocol.errors import Code
from piewf_protocol.methods import Resume
from piewf_protocol.results import RunResult
from piewf_protocol.states import ENDED
from piewfd.engine import resume as resumption
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.guards import not_found_as, require_expected, require_owner, wrong_state
from piewfd.server.handlers.start.result import started
from piewfd.server.peer import Peer


async def resume(request: Resume, peer: Peer, supervisor: Supervisor) -> RunResult:
    caller = await peer.caller(request.context)
    with not_found_as(Code.RESUME_INCOMPATIBLE):
        async with supervisor.hold(request.run_id) as run:
            state, since = run.state, run.state.seq
            require_owner(state, request.context)
            require_expected(state, request.expected_state)
            if state.state in ENDED or state.stopping or (not state.is_resumable and request.budget is None):
                raise wrong_state(state, Code.RESUME_INCOMPATIBLE, ", so there is nothing to resume")
            supervisor.services.sessions.claim(state, peer.line)
            if proposal_id := await resumption.resume(request, run, caller, supervisor):
                return RunResult(state.run_id, "awaiting_approval", proposal_id=proposal_id, since=since)
    return msgspec.structs.replace(await started(request, run, peer, supervisor), since=since)
