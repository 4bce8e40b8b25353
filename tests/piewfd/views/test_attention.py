from pathlib import Path
from typing import get_args

import pytest

from piewf_protocol import events
from piewf_protocol.governor import Delay
from piewf_protocol.states import GROUP_STATES, OperationStatus
from piewfd.model.operation import STALLED_MS
from piewfd.model.state import RunState
from piewfd.views.status.blockers import blockers
from piewfd.views.status.run import overview, overview_from_summary, summary
from piewfd.views.status.why import OutsideFacts, reasons
from tests.support.events import created

AT_WORK = [
    events.OperationRequested(path="a", kind="agent", digest="", title="", request=events.Payload()),
    events.AgentStarted(path="a", attempt=1, transcript=""),
]


def running(*history):
    state = RunState.of(created())
    for event in events.RunMoved(state="running"), *history:
        state.apply(event)
    return state


def delayed(kind):
    return events.RunDelayed(delays=[Delay(kind, "")])


@pytest.mark.parametrize(
    ("history", "now", "need"),
    [
        (AT_WORK, 0, None),
        (AT_WORK, STALLED_MS + 1, "stalled"),
        ([delayed("rate_limit")], 0, None),
        ([delayed("login")], 0, "login"),
        ([events.RunMoved(state="pausing")], 0, None),
        ([events.RunMoved(state="pausing"), events.RunMoved(state="paused")], 0, "paused"),
        ([events.RunMoved(state="stopped")], 0, None),
    ],
)
def test_the_page_and_why_agree_on_who_needs_a_person(history, now, need):
    run = running(*history)

    assert overview(summary(run, Path()), run, now).need == need
    assert any(each.needs_person for each in reasons(run, list(blockers(run)), OutsideFacts(), now)) == bool(need)


def test_the_summary_of_a_run_at_rest_says_what_it_needs():
    run = running(events.RunMoved(state="interrupted"))

    assert overview_from_summary(summary(run, Path())).need == "interrupted"


def test_every_state_of_a_member_has_its_place_in_that_of_a_group():
    assert sorted(GROUP_STATES) == sorted(get_args(OperationStatus))
