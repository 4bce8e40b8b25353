"""The daemon groups a run's operations and decides each row's state once, for the tree and the timeline alike."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.governor import Delay
from piewf_protocol.scope import Frame
from piewf_protocol.tree import Fact
from piewfd.model.operation import STALLED_MS
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from piewfd.store.migration import from_format_1
from piewfd.views.status.blockers import blockers
from piewfd.views.status.tree import tree
from piewfd.views.status.why import OutsideFacts, reasons
from piewfd.views.timeline.builder import TimelineBuilder
from tests.support.events import created
from tests.support.world import REPOSITORY

EMPTY = events.Payload()
BOTH = (Frame("parallel", "both"),)


def asks(path, kind="agent", **more):
    return events.OperationRequested(path=path, kind=kind, digest="", title=path, request=EMPTY, **more)


def starts(path, **more):
    return [asks(path, **more), events.AgentStarted(path=path, attempt=1, transcript="")]


def question(name, **more):
    asked = events.QuestionAsked(path=name, name=name, prompt="Go?", context=None)
    return [asks(name, "checkpoint", label=name, **more), asked]


def branch(name):
    return (*BOTH, Frame("branch", name))


def played(*history):
    """Fold the events, checking after each that the timeline's changes add up to the rows of the tree."""
    numbered = [
        replace(each, seq=seq, at=seq) for seq, each in enumerate([events.RunMoved(state="running"), *history], 2)
    ]
    return checked(created(), numbered)


def checked(first, rest):
    builder, lanes, after = TimelineBuilder(first), {}, 0
    for event in rest:
        builder.apply(event)
        lanes |= {lane.id: lane for lane in builder.timeline(Path(), 0, after).lanes}
        after, planned = event.seq, {f"phase {name}" for name in first.phases} - lanes.keys()
        in_tree = [row for row in rows(tree(builder.state, Path(), 0, {}).nodes) if row[0] not in planned]
        assert list(lane_rows(lanes)) == in_tree, event
    return builder


def period(row):
    return row.started_at and (row.started_at, row.ended_at)


def rows(nodes, parent=None):
    for node in nodes:
        yield node.id, parent, node.trail, node.title, node.shown_state, node.tally, period(node)
        yield from rows(node.children, node.id)


def lane_rows(lanes, parent=None):
    for lane in sorted((each for each in lanes.values() if each.parent == parent), key=lambda each: each.seq):
        yield lane.id, parent, lane.scope, lane.title, lane.display_state, lane.tally, period(lane)
        yield from lane_rows(lanes, lane.id)


def shown(builder, now=0):
    return {"/".join([*trail, title]): state for _, _, trail, title, state, *_ in rows(tree_of(builder, now).nodes)}


def tree_of(builder, now=0):
    return tree(builder.state, Path(), now, {})


def test_the_timeline_has_the_rows_of_the_tree_after_each_event_of_the_stored_runs():
    logs = list((REPOSITORY / "tests" / "stores").rglob(LOG))
    assert logs
    for log in logs:
        first, *rest = (event for event, _ in Reader(log).read())
        checked(first, rest)


def test_a_scope_gets_its_own_row_with_its_second_member_and_runs_until_it_is_left():
    first = [events.PhaseEntered(name="Build"), events.ScopeEntered(scope=BOTH, frame=1)]
    first += [asks("a", scope=branch("x"), phase="Build"), events.OperationCompleted(path="a", value=EMPTY)]
    second = [asks("b", scope=branch("b"), phase="Build"), events.OperationCompleted(path="b", value=EMPTY)]

    assert shown(played(*first)) == {"Build": "running", "both/x/a": "completed"}
    assert shown(played(*first, *second)) == {
        "Build": "running",
        "both": "running",
        "x/a": "completed",
        "b": "completed",
    }
    assert shown(played(*first, *second, events.ScopeLeft(scope=BOTH, frame=1)))["both"] == "completed"
    assert set(shown(played(*first, *second, events.PhaseEntered(name="Ship"))).values()) == {"completed", "running"}
    assert shown(played(*first, *second, events.RunMoved(state="stopped")))["both"] == "cancelled"


def test_a_workflow_that_only_waits_for_a_person_is_not_at_work():
    waiting = [asks("inner", "function"), events.FunctionStarted(path="inner"), *question("go", parent="inner")]

    assert shown(played(*waiting)) == {"inner": "awaiting_input", "go": "awaiting_input"}
    assert tree_of(played(*waiting)).working == 0

    also_working = played(*waiting, *starts("helper", parent="inner"))
    assert shown(also_working)["inner"] == "running"
    assert tree_of(also_working).working == 1


@pytest.mark.parametrize(("exit_code", "state", "facts"), [(0, "reused", []), (2, "failed", ["exit 2"])])
def test_a_command_that_exited_with_an_error_is_shown_as_failed(exit_code, state, facts):
    run = played(
        asks("make", "shell"), events.OperationReused(path="make", source="old", value=EMPTY, exit_code=exit_code)
    )

    [node] = tree_of(run).nodes
    assert (node.state, node.shown_state) == ("completed", state)
    assert [fact.text for fact in node.activity] == [*facts, "reused"]
    assert tree_of(run).tally == {"completed": 1}


def test_a_stall_reaches_the_timeline_although_no_event_marks_it():
    run, later = played(*starts("slow")), STALLED_MS + 5

    changes = run.timeline(Path(), later, after=run.state.seq)

    assert [lane.display_state for lane in changes.lanes] == ["stalled"] == list(shown(run, later).values())
    assert changes.display_state == tree_of(run, later).display_state == "stalled"


@pytest.mark.parametrize(("kind", "state"), [("rate_limit", "waiting"), ("login", "needs_person")])
def test_a_run_that_waits_for_its_provider_is_not_shown_as_running(kind, state):
    waiting = tree_of(played(asks("a"), events.RunDelayed(delays=[Delay(kind, "")])))

    assert waiting.display_state == waiting.run.display_state == state
    assert not waiting.run.clock_running
    assert tree_of(played(*starts("a"))).run.clock_running


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ([events.OperationCancelled(path="timer"), events.RunMoved(state="stopped")], "completed"),
        ([events.RunCompleted(value=EMPTY)], "completed"),
        ([events.RunMoved(state="stopped")], "cancelled"),
    ],
    ids=["cleared", "left behind", "cut short"],
)
def test_a_timer_that_the_script_did_not_need_is_no_unfinished_work(ending, state):
    timer = asks("timer", "wait", phase="Work", policy=events.CallPolicy(background=True))
    work = [events.PhaseEntered(name="Work"), timer, events.WaitStarted(path="timer", until=60_000)]

    run = played(*work, events.PhaseEntered(name="Ship"), *ending)

    [phase, _] = tree_of(run).nodes
    assert (phase.shown_state, phase.children[0].shown_state, phase.tally) == (state, state, {state: 1})


def test_an_unknown_kind_of_operation_gets_a_row_that_names_the_kind():
    run = played(asks("docs", "http"))

    [node] = tree_of(run).nodes
    assert (node.kind, node.title, node.shown_state, node.activity) == ("http", "docs", "queued", [Fact("http")])
    assert [each.message for each in reasons(run.state, [], OutsideFacts(), 0)] == ["1 operation is queued."]


@pytest.mark.parametrize("address", ["host:7233", "moved:7233"])
def test_a_wait_for_a_worker_in_format_1_gets_its_command_even_if_the_server_has_moved(address):
    before, command = "No worker is free. To start one: ", f"piewfctl worker --address {address} --queue gpu"
    places = dict.fromkeys(("id", "remote", "worktree", "commit"), "")
    run = played(
        asks("a"),
        events.RemoteDispatched(path="a", queue="gpu", address="host:7233", **places),
        from_format_1(events.RemoteBlocked(path="a", cause="no_worker", message=before + command)),
    )

    [blocker] = blockers(run.state)
    assert (blocker.message, blocker.before_command, blocker.command) == (before + command, before, command)
