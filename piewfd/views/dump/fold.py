"""From a run's events to its files, one at a time. A checkpoint is given as the log comes to it, and is not kept."""

from collections.abc import Iterator

from piewf_protocol.events import Event, RunCreated
from piewf_protocol.states import ENDED
from piewfd.views.dump import run
from piewfd.views.dump.course import Course
from piewfd.views.dump.graph import GraphCourse
from piewfd.views.dump.nodes import files_of_visit
from piewfd.views.dump.retro import files_of_retro
from piewfd.views.dump.script import ScriptCourse
from piewfd.views.dump.values import File, Values, json_file
from piewfd.views.files import Unpack
from piewfd.views.state import State

# Each checkpoint lists all the nodes before it, so only ever wider gaps keep their bytes in line with the run's length.
_UNTHINNED = 100
_GROWTH = 1.25


def files_of(history: Iterator[Event], unpack: Unpack) -> Iterator[File]:
    """No path comes twice."""
    log = list(history)
    course, count, given, completed_at, latest = _begun(log[0], unpack), 0, 0, 0, None
    state, values = course.run, course.values
    yield from run.at_launch(state.created, values)
    for index, event in enumerate(log[1:], 1):
        if course.take(event):
            count, completed_at = count + 1, index
            if count <= _UNTHINNED or count >= given * _GROWTH:
                given = count
                yield (latest := _checkpoint(count, event, course))
    if given < count:  # the course has moved on since its last checkpoint
        yield (latest := _checkpoint(count, log[completed_at], course_of(iter(log[: completed_at + 1]), unpack)))
    if latest:
        yield File("checkpoint.json", latest.content)
    if course.started_at:
        yield from run.at_start(course, course.started_at)
    for visit in course.visits:
        yield from files_of_visit(visit, values)
    yield from values.referred_to()
    yield from files_of_retro(course)
    if state.state in ENDED:
        yield run.conclusion(course, course.started_at or state.created.at)


def course_of(history: Iterator[Event], unpack: Unpack) -> Course:
    course = _begun(next(history), unpack)
    for event in history:
        course.take(event)
    return course


def _checkpoint(number: int, event: Event, course: Course) -> File:
    return json_file(f"checkpoints/{number:04}-{event.at}.json", course.checkpoint)


def _begun(created: Event, unpack: Unpack) -> Course:
    assert isinstance(created, RunCreated)
    return (GraphCourse if created.blueprint else ScriptCourse)(State.of(created), Values(unpack))
