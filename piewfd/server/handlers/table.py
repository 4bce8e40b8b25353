"""Maps each RPC method to its handler. A handler takes the request, the client and the supervisor."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from anyio.to_thread import run_sync

from piewf_protocol import methods
from piewf_protocol.base import Json
from piewfd.engine.supervisor import Supervisor
from piewfd.legacy import files as legacy_files
from piewfd.legacy import results as legacy
from piewfd.legacy.finder import ReadOnlyRunError
from piewfd.server.connection import Handler
from piewfd.server.handlers import control, machine, session, start, trajectory
from piewfd.server.handlers.read import artifacts, exports, runs, streams
from piewfd.server.instance import Instance
from piewfd.server.peer import Peer
from piewfd.server.web.switch import PageService
from piewfd.system.clock import now


def dispatcher(supervisor: Supervisor, instance: Instance, page: PageService) -> Handler:
    """Return a function that passes each request to its method's handler."""
    timelines = trajectory.TimelineCache()
    handlers: dict[type, Callable[[Any, Peer, Supervisor], Awaitable[object]]] = {
        methods.Launch: start.launch,
        methods.Check: start.check,
        methods.Retry: start.retry,
        methods.PlanRetry: start.plan,
        methods.Fork: start.fork,
        methods.Land: start.land,
        methods.Resume: start.resume,
        methods.RunSubagent: start.run_subagent,
        methods.RetrySubagent: start.retry_subagent,
        methods.Wait: start.wait,
        methods.GetStatus: runs.get_status,
        methods.List: runs.list_runs,
        methods.GetTree: runs.get_tree,
        methods.GetArtifact: artifacts.artifact,
        methods.GetTranscript: artifacts.transcript,
        methods.Subscribe: streams.subscribe,
        methods.Draw: exports.draw,
        methods.GetDiff: exports.diff,
        methods.Dump: exports.dump,
        methods.Respond: control.respond,
        methods.Pause: control.pause,
        methods.Stop: control.stop,
        methods.Steer: control.steer,
        methods.Restart: control.restart,
        methods.Attach: control.attach,
        methods.AttachInPane: control.attach_in_pane,
        methods.ListActions: control.list_actions,
        methods.RunAction: control.run_action,
        methods.AnswerDialog: control.answer_dialog,
        methods.CancelAction: control.cancel_action,
        methods.Delete: control.delete,
        methods.Drop: control.drop,
        methods.Cleanup: control.cleanup,
        methods.Hello: partial(machine.hello, instance, now()),
        methods.Discover: machine.discover,
        methods.GetCatalog: machine.catalog,
        methods.Doctor: machine.doctor,
        methods.EditAliases: machine.edit_aliases,
        methods.GetProviders: machine.providers,
        methods.GetUsage: machine.usage,
        methods.Attend: session.attend,
        methods.Acknowledge: session.acknowledge,
        methods.Detach: session.detach,
        methods.Reload: session.reload,
        methods.AnswerTool: session.answer_tool,
        methods.OpenPage: partial(trajectory.open_page, page),
        methods.ClosePage: partial(trajectory.close_page, page, timelines),
        methods.GetOverviews: trajectory.list_overviews,
        methods.GetTimeline: partial(trajectory.get_timeline, timelines),
        methods.GetGraphImage: trajectory.get_graph_image,
        methods.Export: trajectory.export,
    }

    async def dispatch(request: methods.Method[Json], peer: Peer) -> object:
        try:
            return await handlers[type(request)](request, peer, supervisor)
        except ReadOnlyRunError as refusal:
            return await _show_legacy_run(refusal, request, peer, supervisor)

    return dispatch


async def _show_legacy_run(refusal: ReadOnlyRunError, request: object, peer: Peer, supervisor: Supervisor) -> object:
    """Answer the few requests that a run of pi-extensible-workflows supports, and refuse the others."""
    read = partial(run_sync, legacy_files.read, refusal.directory)
    match request:
        case methods.GetStatus(context=context):
            return legacy.status(await read(), (await peer.caller(context)).cwd if context.session_id else None)
        case methods.GetTree():
            return await run_sync(partial(legacy.tree, await read(), now(), why=request.why))
        case methods.GetArtifact(kind="transcript"):
            file = legacy.transcript_file(await read(), request.agent or request.path or "")
            return await artifacts.transcript(methods.GetTranscript(file=file), peer, supervisor)
    raise refusal
