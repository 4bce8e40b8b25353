"""From a run's events to its files, one at a time. A checkpoint is given as the log comes to it, and is not kept."""

from collections.abc import Iterator

from piewf_protocol.events import Event, RunCreated
from piewf_protocol.states import ENDED
from piewfd.model.state import RunState
from piewfd.views.dump import run
from piewfd.views.dump.course import DumpBuilder
from piewfd.views.dump.graph import GraphDumpBuilder
from piewfd.views.dump.nodes import files_of_visit
from piewfd.views.dump.retro import files_of_retro
from piewfd.views.dump.script import ScriptDumpBuilder
from piewfd.views.dump.values import File, Values, json_file
from piewfd.views.files import Unpack

# Each checkpoint lists all the nodes before it, so only ever wider gaps keep their bytes in line with the run's length.
_UNTHINNED = 100
_GROWTH = 1.25


def files_of(history: Iterator[Event], unpack: Unpack) -> Iterator[File]:
    """No path comes twice."""
    log = list(history)
    builder, count, given, completed_at, latest = _begun(log[0], unpack), 0, 0, 0, None
    state, values = builder.run, builder.values
    yield from run.at_launch(state.created, values)
    for index, event in enumerate(log[1:], 1):
        if builder.take(event):
            count, completed_at = count + 1, index
            if count <= _UNTHINNED or count >= given * _GROWTH:
                given = count
                yield (latest := _checkpoint(count, event, builder))
    if given < count:  # the course has moved on since its last checkpoint
        yield (latest := _checkpoint(count, log[completed_at], builder_of(iter(log[: completed_at + 1]), unpack)))
    if latest:
        yield File("checkpoint.json", latest.content)
    if builder.started_at:
        yield from run.at_start(builder, builder.started_at)
    for visit in builder.visits:
        yield from files_of_visit(visit, values)
    yield from values.referred_to()
    yield from files_of_retro(builder)
    if state.state in ENDED:
        yield run.conclusion(builder, builder.started_at or state.created.at)


def builder_of(history: Iterator[Event], unpack: Unpack) -> DumpBuilder:
    builder = _begun(next(history), unpack)
    for event in history:
        builder.take(event)
    return builder


def _checkpoint(number: int, event: Event, builder: DumpBuilder) -> File:
    return json_file(f"checkpoints/{number:04}-{event.at}.json", builder.checkpoint)


def _begun(created: Event, unpack: Unpack) -> DumpBuilder:
    assert isinstance(created, RunCreated)
    return (GraphDumpBuilder if created.compiled else ScriptDumpBuilder)(RunState.of(created), Values(unpack))
