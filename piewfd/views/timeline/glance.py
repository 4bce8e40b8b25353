"""A live run in one line."""

from piewf_protocol.results import Summary
from piewf_protocol.timeline import Glance
from piewfd.views.obstacles import obstacles
from piewfd.views.state import State
from piewfd.views.status import is_stalled


def glance(about: Summary, run: State, now: int) -> Glance:
    running = [each for path in run.running if not (each := run.operations[path]).is_bookkeeping]
    stalled = sum(each.request.kind == "agent" and is_stalled(each, now) for each in running)
    return Glance(about, run.phase, len(running), stalled, sorted({obstacle.kind for obstacle in obstacles(run)}))
