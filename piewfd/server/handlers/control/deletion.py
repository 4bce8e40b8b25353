"""`delete` and `cleanup`."""

from piewf_protocol.methods import Cleanup, Delete
from piewf_protocol.results import Deletion
from piewf_protocol.settings import Retention
from piewfd.engine.deletion import Deleter
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.guards import require_owner
from piewfd.server.peer import Peer


async def delete(request: Delete, peer: Peer, supervisor: Supervisor) -> Deletion:
    caller, found = await peer.caller(request.context), await supervisor.archive.find(request.run_id)
    if caller.session_id:
        require_owner((await supervisor.open(request.run_id)).state, request.context)
    await Deleter(supervisor, caller.env, force=request.force).delete(found)
    return Deletion(found.summary.run_id, found.summary.workflow_name, deleted=True)


async def cleanup(request: Cleanup, peer: Peer, supervisor: Supervisor) -> list[Deletion]:
    caller = await peer.caller(request.context)
    deleter = Deleter(supervisor, caller.env, dry_run=request.dry_run)
    return await deleter.prune(caller.cwd, Retention(older_than_days=request.older_than_days))
