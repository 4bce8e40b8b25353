"""The methods behind Trajectory."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import replace

from piewf_protocol import methods
from piewf_protocol.results import Summary, Taken
from piewf_protocol.timeline import Exported, Glance, PageAddress, Timeline
from piewf_protocol.tree import Listed
from piewfd.runs.charts import Charts
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers import exporting, looking, picturing
from piewfd.server.peer import Peer
from piewfd.settings import files
from piewfd.system.clock import now
from piewfd.views.failures.messages import discreet
from piewfd.views.status.glance import glance
from piewfd.views.timeline.chart import Chart
from piewfd.web.site import Site


class Browsing:
    def __init__(self, site: Site, charts: Charts) -> None:
        self._site = site
        self._charts = charts
        self.handlers: dict[type, Callable[[Any, Peer, Supervisor], Awaitable[object]]] = {
            methods.OpenPage: self._open,
            methods.ClosePage: self._close,
            methods.GetGlances: _glances,
            methods.GetTimeline: self._timeline,
            methods.GetPicture: picturing.picture,
            methods.Export: self._export,
        }

    async def _open(self, request: methods.OpenPage, peer: Peer, supervisor: Supervisor) -> PageAddress:
        caller, port = await peer.caller(request.context), request.port
        route = f"&run={(await supervisor.archive.find(request.run_id)).summary.run_id}" if request.run_id else ""
        if port is None:
            read = partial(files.load, caller.cwd, caller.env, trusted=bool(caller.trusted))
            port = (await anyio.to_thread.run_sync(read)).extension_settings.get("trajectory", {}).get("port")
        return PageAddress(await self._site.open(port, caller.env) + route)

    async def _close(self, request: methods.ClosePage, peer: Peer, supervisor: Supervisor) -> Taken:
        was_open = await self._site.close()
        self._charts.forget()
        return Taken(was_open)

    async def _timeline(self, request: methods.GetTimeline, peer: Peer, supervisor: Supervisor) -> Timeline:
        run = (await supervisor.archive.find(request.run_id)).summary
        async with self._charts.current(run) as chart:
            return await _drawn(chart, run, request.after, supervisor)

    async def _export(self, request: methods.Export, peer: Peer, supervisor: Supervisor) -> Exported:
        run = (await supervisor.archive.find(request.run_id)).summary
        chart = await self._charts.once(run)  # the page may well be off
        timeline = await _drawn(chart, run, 0, supervisor)
        return await exporting.export(request, timeline, chart.commits.changes, peer, supervisor)


async def _glances(request: methods.GetGlances, peer: Peer, supervisor: Supervisor) -> list[Glance]:
    def seen(run: Summary) -> Glance:
        if (live := supervisor.live.get(run.run_id)) is None:
            return Glance(run, legacy=isinstance(run, Listed) and run.legacy)
        if live.record.journal.trouble:  # its state is ahead of its log
            return Glance(run, obstacles=[looking.storage_obstacle(live.record).kind])
        return glance(run, live.record.state, now())

    runs = await looking.list_runs(methods.List(limit=request.limit, legacy=True), peer, supervisor)
    return [seen(_discreet(run)) for run in runs]


async def _drawn(chart: Chart, run: Summary, after: int, supervisor: Supervisor) -> Timeline:
    timeline = await anyio.to_thread.run_sync(chart.timeline, Path(run.run_directory), now(), after)
    if (live := supervisor.live.get(run.run_id)) and live.record.journal.trouble:
        timeline = replace(timeline, waiting_on=[looking.storage_obstacle(live.record)])
    ancestry, index = chart.state.created.ancestry, supervisor.archive.index
    first = ancestry.family[0] if ancestry and ancestry.family else run.run_id
    if not (retries := [entry for entry in await index.needing(first) if entry.retry_of == first]):
        return timeline
    family = [await looking.fresh(each.summary, supervisor) for each in await index.starting_with(first, 1) + retries]
    return replace(timeline, family=sorted(map(_discreet, family), key=lambda each: each.created_at))


def _discreet(run: Summary) -> Summary:
    return replace(run, error=run.error and discreet(run.error))
