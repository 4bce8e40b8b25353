"""Sees the retro's agent to an outcome. It is an operation like any other, except that it never waits for a budget."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from piewf_protocol.base import Json
from piewf_protocol.errors import Code, Failure
from piewf_protocol.events import OperationFailed
from piewfd.engine.live.retro.task import call_for
from piewfd.engine.program import Call
from piewfd.engine.replay.identity import Identities
from piewfd.engine.replay.recording import requested
from piewfd.model.operation import Operation
from piewfd.operations.run_context import RunContext
from piewfd.store import blobs
from piewfd.store.journal import Journal
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from piewfd.system.condition import Condition
from piewfd.system.race import first_of
from piewfd.views.dump.fold import builder_of

_NO_BUDGET = Failure(Code.BUDGET_EXHAUSTED, "The run's budget is used up.")


async def run_retro(
    run: RunContext, execute: Callable[[Operation, str, dict[str, Json]], Awaitable[None]], news: Condition
) -> None:
    """It goes past the dispatcher, which would carry out a retry's waiting rollbacks first."""
    state, journal = run.state, run.journal
    if state.retro is None:
        await journal.durable()
        call = await anyio.to_thread.run_sync(_call, journal)
        journal.append(requested(call, Identities().of(call), None, None, journal.pack))
    agent = state.retro
    assert agent
    if agent.outcome is None:
        written = await journal.read(agent.request.request, dict)
        await first_of(
            partial(execute, agent, written["subject"], written["options"]),
            partial(news.wait_for, lambda: agent.state == "paused"),
        )
    if agent.outcome is None:
        journal.append(OperationFailed(path=agent.path, error=_NO_BUDGET))
    if agent.error:
        run.warn(f"The retro has its figures, but no narrative. {agent.error}")


def _call(journal: Journal) -> Call:
    history = (event for event, _ in Reader(journal.directory / LOG).read(journal.stored_size))
    return call_for(builder_of(history, partial(blobs.read, journal.directory)))
