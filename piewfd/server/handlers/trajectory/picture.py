"""Handles `trajectory.picture`, which lays a run's graph out for a client that cannot run Graphviz itself."""

import anyio

from piewf_protocol import graphviz
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.locations import Environment
from piewf_protocol.methods import GetPicture
from piewf_protocol.timeline import Picture
from piewfd.engine.archive.record import StoredRun
from piewfd.engine.supervisor import Supervisor
from piewfd.server.handlers.read.graph import dot_of
from piewfd.server.peer import Peer

_LAYOUT_SECONDS = 30


async def picture(request: GetPicture, peer: Peer, supervisor: Supervisor) -> Picture:
    caller = await peer.caller(request.context)
    return await picture_of(await supervisor.open(request.run_id), caller.env)


async def picture_of(run: StoredRun, env: Environment) -> Picture:
    """Draw a run as SVG, with the Graphviz that is on the PATH of `env`."""
    dot = await dot_of(run)
    try:
        with anyio.fail_after(_LAYOUT_SECONDS):
            command = ["dot", "-Tsvg", "-Gbgcolor=transparent"]
            done = await anyio.run_process(command, input=dot.encode(), env=env, check=False)
    except FileNotFoundError:
        raise graphviz.not_installed() from None
    except TimeoutError:
        fault = f"Graphviz took over {_LAYOUT_SECONDS} seconds. This waits for it: piewfctl graph {run.state.short_id}"
        raise WorkflowError(Code.GRAPHVIZ_FAILED, fault) from None
    return Picture(graphviz.picture_from(done).decode(errors="replace"))
