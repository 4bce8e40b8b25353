"""From a run's events to its files, one at a time. A checkpoint is given as the log comes to it, and is not kept."""

from collections.abc import Iterator

from piewf_protocol.events import Event, RunCreated
from piewf_protocol.states import ENDED
from piewfd.views.directory import run
from piewfd.views.directory.course import Course
from piewfd.views.directory.graph import GraphCourse
from piewfd.views.directory.nodes import files_of_visit
from piewfd.views.directory.retro import files_of_retro
from piewfd.views.directory.script import ScriptCourse
from piewfd.views.directory.values import File, Values, json_file
from piewfd.views.files import Unpack
from piewfd.views.state import State


def files_of(history: Iterator[Event], unpack: Unpack) -> Iterator[File]:
    """No path comes twice."""
    course, count, latest = _begun(next(history), unpack), 0, None
    state, values = course.run, course.values
    yield from run.at_launch(state.created, values)
    for event in history:
        if course.take(event):
            count += 1
            yield (latest := json_file(f"checkpoints/{count:04}-{event.at}.json", course.checkpoint))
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


def _begun(created: Event, unpack: Unpack) -> Course:
    assert isinstance(created, RunCreated)
    return (GraphCourse if created.blueprint else ScriptCourse)(State.of(created), Values(unpack))
