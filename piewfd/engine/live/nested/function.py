"""Runs a registered function, whose body is in a host."""

import anyio
import msgspec

from piewf_protocol import host
from piewf_protocol.base import Json
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.catalog import FunctionEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FunctionStarted
from piewfd.engine.live.nested.body import BodyReplay
from piewfd.engine.live.nested.context import ParentContext
from piewfd.engine.program import Activation, Fault, Outcome, Returned, Threw
from piewfd.harnesses.pi.crashes import Crashes
from piewfd.harnesses.pi.exchange import Exchange, HostLost
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.operations.context import Interrupted
from piewfd.settings.schema import objection

_DEPTH_LIMIT = 32


async def run_function(context: ParentContext, name: str, input: Json) -> Json:
    resolver, dispatcher = context.resolver, context.dispatcher
    if context.operation.starts or name in context.launch_functions:
        _require_loaded(name, (await resolver.survey()).registered)
    definition = await resolver.function(name)
    if len(context.ancestors) > _DEPTH_LIMIT:
        message = f"{name} is called from {_DEPTH_LIMIT} functions deep. Look for a recursion that never ends."
        raise WorkflowError(Code.SCRIPT_ERROR, message)
    await _require_fit(definition, "input", input)
    try:
        value = await _through_losses(context, definition, input, resolver)
    except WorkflowError:
        await dispatcher.cancel_children(context.operation)
        raise
    await dispatcher.cancel_children(context.operation)  # what an earlier course of the body asked for
    await _require_fit(definition, "output", value)
    return value


def _require_loaded(name: str, registered: host.Registered) -> None:
    """For a function that was there. A file that is saved halfway must not become its outcome."""
    if registered.failed and all(each.name != name for each in registered.functions):
        raise Interrupted(f"its function {name} is missing until {' or '.join(registered.failed)} loads again")


async def _require_fit(definition: FunctionEntry, side: str, value: Json) -> None:
    subject = f"The {side} of {definition.name}, of {definition.file},"
    if fault := await anyio.to_thread.run_sync(objection, getattr(definition, side), value, subject):
        raise WorkflowError(Code.RESULT_INVALID, f"{subject} does not fit its schema: {fault}")


async def _through_losses(
    context: ParentContext, definition: FunctionEntry, input: Json, resolver: AgentConfigResolver
) -> Json:
    """Its children carry on while the body is started again."""
    name, dispatcher, function_hosts = definition.name, context.dispatcher, context.function_hosts
    settings, crashes = resolver.settings.extension_settings, Crashes()
    usual = function_hosts.shared if definition.file.startswith(host.BUNDLED) else function_hosts.own
    while not crashes.are_too_many:
        context.emit(FunctionStarted(path=context.path))
        await context.flush()
        progress = len(context.operation.children)
        place = function_hosts.apart(resolver, context.process_tag) if crashes.call_for_isolation else usual(resolver)
        crashes.begin()
        try:
            async with place as loaded:
                _require_loaded(name, loaded.registered)
                order = host.Invoke(loaded.project, function_hosts.run, name, input, settings, context.path)
                async with loaded.host.exchange(order) as exchange:
                    return await BodyReplay(context, name, _Hosted(exchange), dispatcher).play()
        except HostLost as lost:
            crashes.note(made_progress=len(context.operation.children) > progress)
            cause = str(lost)
    raise WorkflowError(Code.WORKER_UNRESPONSIVE, f"Pi crashed {crashes.in_a_row} times under {name}. {cause}")


class _Hosted:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    async def listen(self) -> tuple[Activation, int]:
        match report := await self._exchange.receive():
            case host.Stepped():
                return msgspec.convert(report.sayings, Activation), report.handed
            case host.Failed():
                return [Threw(report.failure)], -1
        assert isinstance(report, host.Done)
        return [Returned(report.value)], -1

    def hand(self, call: int, outcome: Outcome, reading: BudgetSnapshot) -> None:
        if isinstance(outcome, Fault):
            self._exchange.send(host.Hand(call, None, outcome.failure, outcome.path))
        else:
            self._exchange.send(host.Hand(call, msgspec.Raw(outcome.json), None, ""))
