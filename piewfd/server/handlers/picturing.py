"""`trajectory.picture`: a run's graph, laid out for a client that cannot run Graphviz itself."""

import anyio

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Draw, GetPicture
from piewf_protocol.timeline import Picture
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers import drawing
from piewfd.server.peer import Peer

_LAYOUT_SECONDS = 30


async def picture(request: GetPicture, peer: Peer, supervisor: Supervisor) -> Picture:
    caller = await peer.caller(request.context)
    dot = (await drawing.draw(Draw(run_id=request.run_id), peer, supervisor)).dot
    try:
        with anyio.fail_after(_LAYOUT_SECONDS):
            command = ["dot", "-Tsvg", "-Gbgcolor=transparent"]
            done = await anyio.run_process(command, input=dot.encode(), env=caller.env, check=False)
    except FileNotFoundError:
        fault = "Drawing needs Graphviz's `dot`, which is not on PATH. Install it: `sudo apt install graphviz`."
    except TimeoutError:
        fault = f"Graphviz took over {_LAYOUT_SECONDS} seconds. This waits for it: piewfctl graph {request.run_id[:8]}"
    else:
        if done.returncode == 0:
            return Picture(done.stdout.decode(errors="replace"))
        fault = f"Graphviz's `dot` ended with status {done.returncode}.\n{done.stderr.decode(errors='replace').strip()}"
    raise WorkflowError(Code.GRAPHVIZ_FAILED, fault)
