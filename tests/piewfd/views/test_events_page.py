"""`docs/events.md` and `docs/dumps.md` say what the types do."""

from typing import get_args

from msgspec import Struct

from piewf_protocol import events
from piewfd.views.dump import shapes
from tests.support.dumps import documented

EVENTS = {kind.__struct_config__.tag: kind for kind in get_args(events.Event)}
SHAPES = {
    "_init.json": shapes.Init,
    "run.json": shapes.Run,
    "start.json": shapes.Start,
    "sandbox.json": shapes.Sandbox,
    "checkpoint.json": shapes.Checkpoint,
    "conclusion.json": shapes.Conclusion,
    "nodes/{node}/status.json": shapes.NodeStatus,
    "nodes/{node}/provider_used.json": shapes.ProviderUsed,
    "nodes/{node}/script_invocation.json": shapes.ScriptInvocation,
    "nodes/{node}/script_timing.json": shapes.ScriptTiming,
    "nodes/{node}/parallel_results.json": shapes.BranchResult,
    "retro.json": shapes.Retro,
    "retro/provider_used.json": shapes.ProviderUsed,
    "retro/status.json": shapes.RetroStatus,
    "node_outcomes": shapes.NodeOutcome,
    "failure": shapes.Failure,
    "usage": shapes.Usage,
    "stages of the conclusion": shapes.StageSummary,
    "stages of the retro": shapes.RetroStage,
    "stats": shapes.RetroStats,
}


def own_fields(kind):
    common = next(base for base in (events.OperationEvent, events.Marker, events.BaseEvent) if issubclass(kind, base))
    return [name for name in kind.__struct_encode_fields__ if name not in common.__struct_encode_fields__]


def test_every_event_is_listed_with_its_fields():
    listed = {tag: fields for tag, (fields, _) in documented("Event").items()}

    assert listed == {tag: own_fields(kind) for tag, kind in EVENTS.items()}


def test_every_json_file_is_listed_with_its_fields():
    rows = documented("Key") | documented("Part")

    assert {key: rows[key][0] for key in SHAPES} == {key: list(kind.__struct_fields__) for key, kind in SHAPES.items()}
    assert {kind for kind in Struct.__subclasses__() if kind.__module__ == shapes.__name__} == set(SHAPES.values())


def test_every_key_comes_from_events_that_exist():
    for key, (_, sources) in documented("Key").items():
        assert sources and set(sources) <= EVENTS.keys(), key
