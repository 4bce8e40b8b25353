"""A run in one line of Trajectory's list."""

from piewf_protocol.results import Obstacle, Summary
from piewf_protocol.timeline import Glance
from piewf_protocol.tree import Listed
from piewfd.model.state import RunState
from piewfd.views.status.attention import need_of
from piewfd.views.status.obstacles import obstacles


def glance(about: Summary, run: RunState, now: int) -> Glance:
    running = [each for path in run.running if (each := run.operations[path]).is_shown]
    stalled = sum(each.is_stalled(now) for each in running)
    kinds = sorted({obstacle.kind for obstacle in obstacles(run)})
    return Glance(about, run.phase, len(running), stalled, kinds, need=need_of(about.state, kinds, stalled))


def glance_from_summary(about: Summary, *waiting_on: Obstacle) -> Glance:
    """For a run that is not live, or whose state is ahead of a log that cannot be written."""
    if isinstance(about, Listed) and about.legacy:
        return Glance(about, legacy=True)
    kinds = [obstacle.kind for obstacle in waiting_on]
    return Glance(about, obstacles=kinds, need=need_of(about.state, kinds, stalled=0))
