"""A live run in one line."""

from piewf_protocol.results import Summary
from piewf_protocol.timeline import Glance
from piewfd.views.state import State
from piewfd.views.status.obstacles import obstacles


def glance(about: Summary, run: State, now: int) -> Glance:
    running = [each for path in run.running if not (each := run.operations[path]).is_bookkeeping]
    stalled = sum(each.is_stalled(now) for each in running)
    return Glance(about, run.phase, len(running), stalled, sorted({obstacle.kind for obstacle in obstacles(run)}))
