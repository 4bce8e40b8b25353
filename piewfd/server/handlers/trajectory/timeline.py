"""Handles `trajectory.runs` and `trajectory.timeline`, which the page polls."""

from pathlib import Path

import anyio
from msgspec.structs import replace

from piewf_protocol.methods import GetGlances, GetTimeline, List
from piewf_protocol.results import Summary
from piewf_protocol.timeline import Glance, Timeline
from piewfd.engine.charts import Charts
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.read.summaries import fresh, newest
from piewfd.server.peer import Peer
from piewfd.system.clock import now
from piewfd.views.failures.messages import without_tool_output
from piewfd.views.status.obstacles import storage_obstacle
from piewfd.views.status.run import overview, overview_from_summary
from piewfd.views.timeline.builder import TimelineBuilder


async def glances(request: GetGlances, peer: Peer, supervisor: Supervisor) -> list[Glance]:
    def entry(run: Summary) -> Glance:
        if (live := supervisor.live.get(run.run_id)) is None:
            return overview_from_summary(run)
        if trouble := live.record.journal.trouble:
            return overview_from_summary(run, storage_obstacle(trouble))
        return overview(run, live.record.state, now())

    runs = await newest(List(limit=request.limit, legacy=True), supervisor)
    return [entry(_redacted(run)) for run in runs]


async def get_timeline(charts: Charts, request: GetTimeline, peer: Peer, supervisor: Supervisor) -> Timeline:
    run = (await supervisor.archive.find(request.run_id)).summary
    async with charts.current(run) as builder:
        return await timeline_of(builder, run, request.after, supervisor)


async def timeline_of(builder: TimelineBuilder, run: Summary, after: int, supervisor: Supervisor) -> Timeline:
    """Build the timeline, and add what the run's log lacks: a storage failure, and the run's retries."""
    live = supervisor.live.get(run.run_id)
    waiting_on = [storage_obstacle(live.record.journal.trouble)] if live and live.record.journal.trouble else None
    timeline = await anyio.to_thread.run_sync(builder.timeline, Path(run.run_directory), now(), after, waiting_on)
    ancestry, index = builder.state.created.ancestry, supervisor.archive.index
    first = ancestry.family[0] if ancestry and ancestry.family else run.run_id
    if not (retries := [entry for entry in await index.needing(first) if entry.retry_of == first]):
        return timeline
    family = [await fresh(each.summary, supervisor) for each in await index.starting_with(first, 1) + retries]
    return replace(timeline, family=sorted(map(_redacted, family), key=lambda each: each.created_at))


def _redacted(run: Summary) -> Summary:
    return replace(run, error=run.error and without_tool_output(run.error))
