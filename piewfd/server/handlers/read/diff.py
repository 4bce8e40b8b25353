"""Handles `diff`, which returns what a run changed in its worktrees."""

from piewf_protocol.methods import GetDiff
from piewf_protocol.results import Diff
from piewfd.engine.diff import diff_of
from piewfd.engine.supervisor import Supervisor
from piewfd.server.peer import Peer


async def diff(request: GetDiff, peer: Peer, supervisor: Supervisor) -> Diff:
    caller, run = await peer.caller(request.context), await supervisor.open(request.run_id)
    return await diff_of(run, request.node, caller.env, supervisor, stat=request.stat)
