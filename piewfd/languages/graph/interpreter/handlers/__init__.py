"""The function that runs each type of node."""

from collections.abc import Awaitable, Callable

from piewf_protocol.graph import Handler
from piewfd.languages.graph.interpreter.handlers import commands, human, manager, models, parallel
from piewfd.languages.graph.interpreter.results import NodeResult
from piewfd.languages.graph.interpreter.state import Stage


async def _do_nothing(stage: Stage) -> NodeResult:
    return NodeResult()


async def _wait(stage: Stage) -> NodeResult:
    await stage.call("wait", stage.node.id, ms=stage.traversal.time_budget.clamp(stage.node.duration_ms))
    return NodeResult()


NODE_RUNNERS: dict[Handler, Callable[[Stage], Awaitable[NodeResult]]] = {
    "start": _do_nothing,
    "conditional": _do_nothing,
    "wait": _wait,
    "agent": models.run_model_node,
    "prompt": models.run_model_node,
    "command": commands.run,
    "human": human.ask,
    "parallel": parallel.fan_out,
    "parallel.fan_in": parallel.fan_in,
    "stack.manager_loop": manager.run_child_graph,
}
