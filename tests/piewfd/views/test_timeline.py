from pathlib import Path

from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.budget import Accounting
from piewf_protocol.timeline import CostPoint
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from piewfd.views.timeline.builder import TimelineBuilder
from tests.support.events import created
from tests.support.world import REPOSITORY


def asks(path, at, kind="agent", **more):
    return events.OperationRequested(
        path=path, kind=kind, digest="", title=path, request=events.Payload(), at=at, **more
    )


def starts(path, at):
    return events.AgentStarted(path=path, attempt=1, transcript="", at=at)


def ends(path, at):
    return events.OperationCompleted(path=path, value=events.Payload(), at=at)


def timeline(*history, after=0):
    builder = TimelineBuilder(created())
    for seq, event in enumerate([events.RunMoved(state="running"), *history], 2):
        builder.apply(replace(event, seq=seq))
    return builder.timeline(Path(), 0, after)


def stretches(drawn):
    return {lane.id: [*((each.doing, each.since) for each in lane.stretches), lane.ended_at] for lane in drawn.lanes}


def test_queued_waiting_running_and_reused_are_told_apart():
    drawn = timeline(
        asks("old", 1),
        events.OperationReused(path="old", source="earlier", value=events.Payload(), at=2),
        asks("parent", 3),
        starts("parent", 4),
        asks("child", 5, parent="parent"),
        events.AgentWaiting(path="parent", child="child", at=6),
        starts("child", 7),
        events.AgentSpent(path="child", spent=Accounting(input=5, cost=0.5), at=8),
        ends("child", 9),
        events.AgentContinued(path="parent", at=10),
        asks("gate", 11, kind="checkpoint", label="gate"),
    )
    assert stretches(drawn) == {
        "old": [("reused", 2), 2],
        "parent": [("queued", 3), ("running", 4), ("waiting", 6), ("queued", 9), ("running", 10), None],
        "child": [("queued", 5), ("running", 7), 9],
        "gate": [("waiting", 11), None],
    }
    assert drawn.costs == [CostPoint(0, 0, 0), CostPoint(8, 0.5, 5)]


def test_a_crash_ends_work_and_tool_calls_at_the_last_sign_of_life():
    drawn = timeline(
        asks("a", 1),
        starts("a", 2),
        events.ToolStarted(path="a", call="1", name="bash", at=3),
        events.RunRecovered(at=900),
        starts("a", 901),
        events.RunMoved(state="stopped", at=950),
    )
    assert stretches(drawn) == {"a": [("queued", 1), ("running", 2), ("queued", 3), ("running", 901), 950]}
    assert [(call.ended_at, call.failed) for call in drawn.calls] == [(3, True)]
    assert [(lull.since, lull.until) for lull in drawn.lulls] == [(3, 900)]


def test_the_critical_path_goes_through_the_slowest_branch_and_not_from_one_branch_to_another():
    drawn = timeline(
        *(asks("first", 0), ends("first", 1)),
        *(events.ScopeEntered(scope=(), frame=frame) for frame in (1, 2)),
        *(asks("slow", 1, frame=1), asks("quick", 1, frame=2)),
        *(ends("slow", 2), ends("quick", 2), events.ScopeLeft(scope=(), frame=2)),
        *(asks("slower", 2, frame=1), ends("slower", 3), events.ScopeLeft(scope=(), frame=1)),
        *(asks("last", 3), ends("last", 4)),
    )
    follows = {lane.id: lane.follows for lane in drawn.lanes}
    assert follows == {"first": None, "slow": "first", "quick": "first", "slower": "slow", "last": "slower"}
    assert drawn.last == "last"


def test_a_remote_operation_is_queued_until_a_worker_has_it():
    places = dict.fromkeys(("id", "address", "remote", "worktree", "commit"), "")
    drawn = timeline(
        asks("a", 1),
        events.RemoteDispatched(path="a", queue="gpu", at=2, **places),
        events.RemoteTaken(path="a", worker="box", at=5),
    )
    assert stretches(drawn) == {"a": [("queued", 1), ("running", 5), None]}
    assert [(lane.queue, lane.worker) for lane in drawn.lanes] == [("gpu", "box")]


def test_an_unknown_kind_of_operation_runs_from_its_start_to_its_outcome():
    drawn = timeline(asks("docs", 1, kind="http"), events.OperationStarted(path="docs", at=2), ends("docs", 5))
    assert stretches(drawn) == {"docs": [("queued", 1), ("running", 2), 5]}
    assert [(lane.started_at, lane.display_state) for lane in drawn.lanes] == [(2, "completed")]


def test_an_answer_holds_only_what_has_changed():
    history = [*(asks(str(number), 1) for number in range(100)), starts("7", 2)]
    assert [lane.id for lane in timeline(*history, after=102).lanes] == ["7"]
    assert timeline(*history, after=103).lanes == []


def test_the_changes_after_each_event_of_the_stored_runs_add_up_to_the_whole():
    logs = list((REPOSITORY / "tests" / "stores").rglob(LOG))
    assert logs
    for log in logs:
        first, *rest = (event for event, _ in Reader(log).read())
        builder, seen, after = TimelineBuilder(first), {}, 0
        for event in rest:
            builder.apply(event)
            news, whole = builder.timeline(Path(), 0, after), builder.timeline(Path(), 0)
            seen |= {getattr(each, "id", each.seq): each for each in (*news.lanes, *news.calls)}
            assert seen == {getattr(each, "id", each.seq): each for each in (*whole.lanes, *whole.calls)}, (log, event)
            after = news.seq
