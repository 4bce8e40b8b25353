"""The `session.*` methods, which a Pi uses to hear of its runs and to serve them."""

from functools import partial
from os.path import realpath

import anyio

from piewf_protocol import events
from piewf_protocol.methods import Acknowledge, AnswerTool, Attend, Detach, Reload
from piewf_protocol.results import Taken
from piewf_protocol.session import Welcome
from piewf_protocol.states import ENDED, INACTIVE
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.guards import require_owner
from piewfd.server.handlers.read.summaries import fresh
from piewfd.server.handlers.session.attendant import SessionSubscription
from piewfd.server.peer import Peer
from piewfd.system.channel import PEER_GONE
from piewfd.views.notices import news


async def attend(request: Attend, peer: Peer, supervisor: Supervisor) -> None:
    with peer.patience():
        try:
            await SessionSubscription(request.session_id, peer, supervisor).attend(
                partial(_welcome, request, supervisor)
            )
        except* PEER_GONE:
            pass


async def _welcome(request: Attend, supervisor: Supervisor, owed: list[str]) -> Welcome:
    index, cwd = supervisor.archive.index, await anyio.to_thread.run_sync(realpath, request.cwd)
    own = [entry.summary for entry in await index.open_in_session(request.session_id)]
    others = [await fresh(entry.summary, supervisor) for entry in await index.open_in_folder(cwd)]
    return Welcome(
        interrupted=[run.run_id for run in own if run.state == "interrupted"],
        elsewhere=[run for run in others if run.session_id != request.session_id],
        owed=owed,
    )


async def acknowledge(request: Acknowledge, peer: Peer, supervisor: Supervisor) -> Taken:
    async with supervisor.hold(request.run_id) as run:
        state, mentioned = run.state, request.seq is None
        if taken := news.is_unmentioned(state) if mentioned else request.seq in news.unheard(state):
            await supervisor.amend(
                run, events.RunAcknowledged(news=request.seq or state.moved_seq, mentioned=mentioned)
            )
    return Taken(taken)


async def detach(request: Detach, peer: Peer, supervisor: Supervisor) -> Taken:
    async with supervisor.hold(request.run_id) as run:
        require_owner(run.state, request.context)
        if taken := run.state.state not in ENDED and run.state.config.launch_mode == "foreground":
            await supervisor.amend(run, events.RunDetached())
    return Taken(taken)


async def reload(request: Reload, peer: Peer, supervisor: Supervisor) -> None:
    supervisor.services.sessions.expect(request.session_id)


async def answer_tool(request: AnswerTool, peer: Peer, supervisor: Supervisor) -> Taken:
    if (run := supervisor.live.get(request.run_id)) is None or not supervisor.services.sessions.answer(request):
        return Taken(False)
    state, journal = run.record.state, run.record.journal
    await journal.progress.wait_for(lambda: request.path not in state.unsettled or state.state in INACTIVE)
    await journal.durable()
    return Taken(True)
