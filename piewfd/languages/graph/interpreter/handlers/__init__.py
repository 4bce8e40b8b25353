"""What each type of node does."""

from collections.abc import Awaitable, Callable

from piewf_protocol.graph import Handler
from piewfd.languages.graph.interpreter.handlers import commands, human, manager, models, parallel
from piewfd.languages.graph.interpreter.outcomes import Outcome
from piewfd.languages.graph.interpreter.stage import Stage


async def _pass(stage: Stage) -> Outcome:
    return Outcome()


async def _wait(stage: Stage) -> Outcome:
    await stage.call("wait", stage.node.id, ms=stage.walk.time_budget.cut(stage.node.duration_ms))
    return Outcome()


HANDLERS: dict[Handler, Callable[[Stage], Awaitable[Outcome]]] = {
    "start": _pass,
    "conditional": _pass,
    "wait": _wait,
    "agent": models.consult,
    "prompt": models.consult,
    "command": commands.run,
    "human": human.ask,
    "parallel": parallel.fan_out,
    "parallel.fan_in": parallel.fan_in,
    "stack.manager_loop": manager.supervise,
}
