from pathlib import Path
from typing import get_args

import pytest

from piewf_protocol import events
from piewf_protocol.states import OPERATION_TRANSITIONS, RUN_TRANSITIONS, OperationStatus, RunStatus
from piewfd.model.operation import STALLED_MS
from piewfd.model.state import RunState
from piewfd.views.status.run import status
from tests.support.events import created

AGENT = events.OperationRequested(path="a", kind="agent", digest="", title="", request=events.Payload())


def fold(*history):
    state = RunState.of(created())
    for event in history:
        state.apply(event)
    return state


def moved(state, at=0):
    return events.RunMoved(state=state, at=at)


def test_the_tables_of_moves_cover_every_state():
    assert RUN_TRANSITIONS.keys() == set(get_args(RunStatus)) == {"queued"}.union(*RUN_TRANSITIONS.values())
    assert (
        OPERATION_TRANSITIONS.keys() == set(get_args(OperationStatus)) == set().union(*OPERATION_TRANSITIONS.values())
    )


def test_the_fold_refuses_a_move_that_is_not_in_its_table():
    with pytest.raises(ValueError, match="from stopped to running"):
        fold(moved("stopped"), moved("running"))
    with pytest.raises(ValueError, match="from paused to running"):
        fold(
            AGENT, events.AgentPaused(path="a", dimensions=[]), events.AgentStarted(path="a", attempt=1, transcript="")
        )


def test_duration_leaves_out_pauses_waits_for_a_person_and_time_offline():
    state = fold(
        moved("running", at=0),
        moved("awaiting_input", at=1),
        moved("running", at=1000),
        moved("pausing", at=1010),
        moved("paused", at=1110),
        moved("running", at=5000),
        events.RunRecovered(at=9000),
    )

    assert state.usage(now=10_000).duration_ms == 1111


def test_a_silent_agent_is_shown_as_stalled_and_steering_it_is_no_sign_of_life():
    started = events.AgentStarted(path="a", attempt=1, transcript="", at=5)
    state = fold(moved("running"), AGENT, started, events.AgentSteered(path="a", text="hello?", at=STALLED_MS))

    def shown(now):
        [agent] = status(state, Path(), now).agents
        return agent.state, agent.stalled

    assert (shown(STALLED_MS), shown(STALLED_MS + 6)) == (("running", False), ("running", True))
