"""Handles `list`, which returns the index's summaries, brought up to date."""

import msgspec

from piewf_protocol.errors import WorkflowError
from piewf_protocol.methods import List
from piewf_protocol.results import Summary
from piewf_protocol.states import ENDED, INACTIVE
from piewfd.engine.supervisor import Supervisor
from piewfd.server.peer import Peer
from piewfd.system.clock import now
from piewfd.views.status.run import summary


async def list_runs(request: List, peer: Peer, supervisor: Supervisor) -> list[Summary]:
    return await newest(request, supervisor)


async def newest(request: List, supervisor: Supervisor) -> list[Summary]:
    """List the newest runs that match the request, with those of pi-extensible-workflows if it asks for them."""
    wanted = request.cwd, request.limit, request.session_id
    own = [await fresh(entry.summary, supervisor) for entry in await supervisor.archive.index.newest(*wanted)]
    if not request.legacy:
        return own
    over = [*(run for run in own if run.state in ENDED), *await supervisor.archive.legacy.newest(*wanted)]
    kept = _newest_first(over)[: request.limit]
    return _newest_first([*kept, *(run for run in own if run.state not in ENDED)])


async def fresh(indexed: Summary, supervisor: Supervisor) -> Summary:
    """Return a run's present summary. The index is up to date only for inactive runs."""
    if indexed.state in INACTIVE:
        return indexed
    try:
        run = await supervisor.open(indexed.run_id)
        current = summary(run.state, run.directory, now())
        if await run.journal.durable_or_stuck():
            return current
        async with run.as_stored() as stored:
            return summary(stored, run.directory)
    except WorkflowError as error:  # one run's trouble must not hide the others
        return msgspec.structs.replace(indexed, error=error.failure)


def _newest_first(runs: list[Summary]) -> list[Summary]:
    return sorted(runs, key=lambda run: -run.created_at)
