"""Maps each RPC method to its handler. A handler takes the request, the client and the supervisor."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from piewf_protocol import methods
from piewfd.engine.charts import Charts
from piewfd.engine.supervisor import Supervisor
from piewfd.server.connection import Handler
from piewfd.server.handlers import control, machine, session, start
from piewfd.server.handlers.read import artifacts, diff, dump, events, graph, status, summaries, tree
from piewfd.server.handlers.trajectory import page, picture, report, timeline
from piewfd.server.instance import Instance
from piewfd.server.peer import Peer
from piewfd.server.web.switch import PageSwitch
from piewfd.system.clock import now


def dispatcher(supervisor: Supervisor, instance: Instance, switch: PageSwitch) -> Handler:
    """Return a function that passes each request to its method's handler."""
    charts = Charts(supervisor)
    handlers: dict[type, Callable[[Any, Peer, Supervisor], Awaitable[object]]] = {
        # start
        methods.Launch: start.launch,
        methods.Check: start.check,
        methods.Retry: start.retry,
        methods.PlanRetry: start.plan,
        methods.Fork: start.fork,
        methods.Resume: start.resume,
        methods.RunSubagent: start.run_subagent,
        methods.RetrySubagent: start.retry_subagent,
        methods.Wait: start.wait,
        # read
        methods.GetStatus: status.get_status,
        methods.List: summaries.list_runs,
        methods.GetTree: tree.get_tree,
        methods.GetArtifact: artifacts.artifact,
        methods.GetTranscript: artifacts.transcript,
        methods.Subscribe: events.subscribe,
        methods.Draw: graph.draw,
        methods.GetDiff: diff.diff,
        methods.Dump: dump.dump,
        # control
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
        methods.Cleanup: control.cleanup,
        # machine
        methods.Hello: partial(machine.hello, instance, now()),
        methods.Discover: machine.discover,
        methods.GetCatalog: machine.catalog,
        methods.Doctor: machine.doctor,
        methods.EditAliases: machine.edit_aliases,
        methods.GetProviders: machine.providers,
        methods.GetUsage: machine.usage,
        # session
        methods.Attend: session.attend,
        methods.Acknowledge: session.acknowledge,
        methods.Detach: session.detach,
        methods.Reload: session.reload,
        methods.AnswerTool: session.answer_tool,
        # trajectory
        methods.OpenPage: partial(page.open_page, switch),
        methods.ClosePage: partial(page.close_page, switch, charts),
        methods.GetGlances: timeline.glances,
        methods.GetTimeline: partial(timeline.get_timeline, charts),
        methods.GetPicture: picture.picture,
        methods.Export: partial(report.export, charts),
    }
    return lambda request, peer: handlers[type(request)](request, peer, supervisor)
