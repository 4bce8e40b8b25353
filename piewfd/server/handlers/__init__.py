"""The methods. Each handler checks its request, calls the engine, and answers."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from piewf_protocol import PROTOCOL, __version__, methods, openrpc
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.results import DaemonInfo
from piewfd.runs.charts import Charts
from piewfd.runs.deletion import apply_retention
from piewfd.runs.supervisor import Supervisor
from piewfd.server.handlers import (
    actions,
    artifacts,
    attaching,
    attending,
    cataloguing,
    controlling,
    diffing,
    drawing,
    dumping,
    governing,
    looking,
    resuming,
    starting,
    subagents,
    subscription,
)
from piewfd.server.handlers.browsing import Browsing
from piewfd.server.peer import Peer
from piewfd.system.clock import now
from piewfd.web.site import Site

_HANDLERS: dict[type, Callable[[Any, Peer, Supervisor], Awaitable[object]]] = {
    methods.Launch: starting.launch,
    methods.Check: starting.check,
    methods.Retry: starting.retry,
    methods.Fork: starting.fork,
    methods.PlanRetry: starting.plan,
    methods.Resume: resuming.resume,
    methods.Respond: resuming.respond,
    methods.GetStatus: looking.status,
    methods.GetTree: looking.get_tree,
    methods.Draw: drawing.draw,
    methods.Dump: dumping.dump,
    methods.GetDiff: diffing.diff,
    methods.GetArtifact: artifacts.artifact,
    methods.GetTranscript: artifacts.transcript,
    methods.List: looking.list_runs,
    methods.GetProviders: governing.providers,
    methods.GetUsage: governing.usage,
    methods.Wait: looking.wait,
    methods.Subscribe: subscription.subscribe,
    methods.Pause: controlling.pause,
    methods.Stop: controlling.stop,
    methods.Steer: controlling.steer,
    methods.Restart: controlling.restart,
    methods.Attach: attaching.attach,
    methods.AttachInPane: attaching.attach_in_pane,
    methods.Delete: controlling.delete,
    methods.Cleanup: controlling.cleanup,
    methods.GetCatalog: cataloguing.catalog,
    methods.Doctor: cataloguing.doctor,
    methods.EditAliases: cataloguing.edit_aliases,
    methods.RunSubagent: subagents.run,
    methods.RetrySubagent: subagents.retry,
    methods.ListActions: actions.list_actions,
    methods.RunAction: actions.run_action,
    methods.AnswerDialog: actions.answer,
    methods.CancelAction: actions.cancel,
    methods.Attend: attending.attend,
    methods.Acknowledge: attending.acknowledge,
    methods.Detach: attending.detach,
    methods.Reload: attending.reload,
    methods.AnswerTool: attending.answer_tool,
}


class Handlers:
    def __init__(self, supervisor: Supervisor, home: Path, socket: Path, site: Site) -> None:
        self._handlers = _HANDLERS | Browsing(site, Charts(supervisor)).handlers
        self._supervisor = supervisor
        self._home = home
        self._socket = socket
        self._started_at = now()
        supervisor.aftercare.append(partial(apply_retention, supervisor))

    async def handle(self, request: methods.Method[Json], peer: Peer) -> object:
        match request:
            case methods.Hello():
                return self._hello(request)
            case methods.Discover():
                return openrpc.document()
            case _:
                return await self._handlers[type(request)](request, peer, self._supervisor)

    def _hello(self, request: methods.Hello) -> DaemonInfo:
        if request.protocol not in (None, PROTOCOL):
            raise WorkflowError(
                Code.VERSION_MISMATCH,
                f"The daemon is piewfd {__version__} and speaks protocol {PROTOCOL}; this client "
                f"({request.version or 'of unknown version'}) speaks {request.protocol}. Upgrade the older one, "
                "then run `piewfctl daemon stop`. The next command starts the new daemon, and runs carry on.",
            )
        places = str(self._socket), str(self._home)
        return DaemonInfo(__version__, PROTOCOL, os.getpid(), *places, self._started_at, len(self._supervisor.live))
