"""Handles `trajectory.open` and `trajectory.close`, which turn the web page on and off."""

from functools import partial

import anyio

from piewf_protocol.methods import ClosePage, OpenPage
from piewf_protocol.results import Taken
from piewf_protocol.timeline import PageAddress
from piewfd.engine.charts import Charts
from piewfd.engine.supervisor import Supervisor
from piewfd.server.peer import Peer
from piewfd.server.web.switch import PageSwitch
from piewfd.settings import files


async def open_page(switch: PageSwitch, request: OpenPage, peer: Peer, supervisor: Supervisor) -> PageAddress:
    caller, port = await peer.caller(request.context), request.port
    route = f"&run={(await supervisor.archive.find(request.run_id)).summary.run_id}" if request.run_id else ""
    if port is None:
        read = partial(files.load, caller.cwd, caller.env, trusted=bool(caller.trusted))
        port = (await anyio.to_thread.run_sync(read)).extension_settings.get("trajectory", {}).get("port")
    return PageAddress(await switch.open(port, caller.env) + route)


async def close_page(
    switch: PageSwitch, charts: Charts, request: ClosePage, peer: Peer, supervisor: Supervisor
) -> Taken:
    was_open = await switch.close()
    charts.clear()
    return Taken(was_open)
