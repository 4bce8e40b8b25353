"""`workflow`, and `check`, which vets one and runs nothing."""

import msgspec

from piewf_protocol.errors import Code
from piewf_protocol.events import Choices
from piewf_protocol.methods import Check, Launch
from piewf_protocol.results import Checked, RunResult
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.launch.caller import Caller
from piewfd.engine.launch.draft import draft_launch
from piewfd.engine.launch.language import Submission
from piewfd.engine.retry.family import family_lock
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.guards import open_own
from piewfd.server.handlers.start.result import start_once
from piewfd.server.peer import Peer


async def launch(request: Launch, peer: Peer, supervisor: Supervisor) -> RunResult:
    if request.dry_run and request.idempotency_key:  # or the real launch that follows would be given this run
        request = msgspec.structs.replace(request, idempotency_key=f"dry run of {request.idempotency_key}")
    return await start_once(_launch, request, peer, supervisor)


async def check(request: Check, peer: Peer, supervisor: Supervisor) -> Checked:
    caller = await peer.caller(request.context)
    choices = caller.choices(Choices(dialect=request.dialect))
    submission = Submission(
        request.script, request.script_path, caller.cwd, caller, choices, request.args, request.goal
    )
    return (await supervisor.languages.validate(submission, thoroughly=True)).report


async def _launch(request: Launch, caller: Caller, supervisor: Supervisor) -> StoredRun:
    languages, paths = supervisor.languages, supervisor.services.daemon_paths
    if request.parent_run_id is None:
        return await supervisor.create(await draft_launch(request, caller, None, languages, paths))
    async with supervisor.locks.on(family_lock(caller.cwd)):
        lender = await open_own(request.parent_run_id, request.context, supervisor, otherwise=Code.WORKTREE_FAILED)
        return await supervisor.create(await draft_launch(request, caller, lender.state, languages, paths))
