"""`hello` and `rpc.discover`: what the daemon says of itself."""

import os

from piewf_protocol import PROTOCOL, __version__, openrpc
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.methods import Discover, Hello
from piewf_protocol.results import DaemonInfo
from piewfd.engine.supervisor import Supervisor
from piewfd.server.instance import Instance
from piewfd.server.peer import Peer


async def hello(instance: Instance, started_at: int, request: Hello, peer: Peer, supervisor: Supervisor) -> DaemonInfo:
    if request.protocol not in (None, PROTOCOL):
        raise WorkflowError(
            Code.VERSION_MISMATCH,
            f"The daemon is piewfd {__version__} and speaks protocol {PROTOCOL}; this client "
            f"({request.version or 'of unknown version'}) speaks {request.protocol}. Upgrade the older one, "
            "then run `piewfctl daemon stop`. The next command starts the new daemon, and runs carry on.",
        )
    places = str(instance.address), str(instance.home)
    return DaemonInfo(__version__, PROTOCOL, os.getpid(), *places, started_at, len(supervisor.live))


async def discover(request: Discover, peer: Peer, supervisor: Supervisor) -> dict[str, Json]:
    return openrpc.document()
