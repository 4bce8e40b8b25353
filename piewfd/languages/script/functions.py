"""Calls of the functions that extensions register. Their bodies run in a Pi host."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import anyio
import msgspec

from piewf_protocol import host
from piewf_protocol.agents import Failed
from piewf_protocol.base import Json
from piewf_protocol.catalog import FunctionEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FunctionStarted
from piewfd.engine.live.context import LiveContext
from piewfd.engine.program import Activation, Fault, Program, ProgramResult, Resolution, Returned, Threw
from piewfd.harnesses.pi.catalog import PiCatalog
from piewfd.harnesses.pi.exchange import Exchange, HostLost
from piewfd.harnesses.pi.pool import CrashCounter
from piewfd.languages.script.nested import NestedProgramHandler, WorkflowHandler, value_of
from piewfd.operations.context import Interrupted
from piewfd.operations.handler import Handler
from piewfd.operations.samples import sample
from piewfd.settings.schema import validation_error
from piewfd.system.concurrency import Condition, unwrap_errors

_DEPTH_LIMIT = 32


class FunctionRequest(NamedTuple):
    name: str
    input: Json


class FunctionHandler(NestedProgramHandler[FunctionRequest]):
    """Runs a registered function, and validates its input and output against their schemas."""

    @classmethod
    def variant(cls, options: dict[str, Json]) -> type[Handler[Any, Any]]:
        return WorkflowHandler if "saved" in options else cls

    @classmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> FunctionRequest:
        return FunctionRequest(subject, options["input"])

    async def simulate(self) -> Json:
        """Run a bundled function, which only asks for operations. Any other body could do anything."""
        definition = await self.context.resolver.require_function(self.request.name)
        if definition.file.startswith(host.BUNDLED):
            return await self.run()
        self.context.warn(f"The function {definition.name} is not run, so any agents of its own are not counted.")
        return await anyio.to_thread.run_sync(sample, definition.output)

    async def run_program(self) -> Json:
        context, request, name = self.context, self.request, self.request.name
        if context.operation.starts or name in context.launch_functions:
            _require_loaded(name, (await context.resolver.snapshot()).registered)
        definition = await context.resolver.require_function(name)
        if len(context.ancestors) > _DEPTH_LIMIT:
            message = f"The call of {name} is nested in {_DEPTH_LIMIT} functions. Look for infinite recursion."
            raise WorkflowError(Code.SCRIPT_ERROR, message)
        await _validate(request.input, definition.input, f"The input of {name}, of {definition.file},")
        value = value_of(await _run_body(context, definition, request.input))
        await _validate(value, definition.output, f"The output of {name}, of {definition.file},")
        return value


def _require_loaded(name: str, registered: host.Registered) -> None:
    """Interrupt the run if a broken extension hides the function. A half-saved file must not become its outcome."""
    if registered.failed and all(each.name != name for each in registered.functions):
        raise Interrupted(f"its function {name} is missing until {' or '.join(registered.failed)} loads again")


async def _validate(value: Json, schema: Json, subject: str) -> None:
    if reason := await anyio.to_thread.run_sync(validation_error, schema, value, subject):
        raise WorkflowError(Code.RESULT_INVALID, f"{subject} does not fit its schema: {reason}")


async def _run_body(context: LiveContext, definition: FunctionEntry, input: Json) -> ProgramResult:
    """Run the function's body, and again from the top whenever its host dies. Its children carry on meanwhile."""
    name, resolver, hosts, crashes = definition.name, context.resolver, context.function_hosts, CrashCounter()
    usual = hosts.shared if definition.file.startswith(host.BUNDLED) else hosts.own
    while not crashes.is_exhausted:
        context.emit(FunctionStarted(path=context.path))
        await context.flush()
        children = len(context.operation.children)
        lease = hosts.isolated(resolver, context.process_tag) if crashes.needs_isolation else usual(resolver)
        crashes.begin()
        try:
            async with lease as loaded:
                _require_loaded(name, loaded.registered)
                settings = resolver.settings.extension_settings
                invoke = host.Invoke(loaded.project, hosts.run, name, input, settings, context.path)
                requester = PiCatalog.of(resolver.catalog).requester(f"a call of {name}")
                async with loaded.host.exchange(invoke, requester) as exchange:
                    return await _follow_body(context, exchange)
        except HostLost as lost:
            crashes.record(lost, made_progress=len(context.operation.children) > children)
            cause = str(lost)
    raise WorkflowError(Code.WORKER_UNRESPONSIVE, f"Pi crashed {crashes.in_a_row} times in {name}. {cause}")


async def _follow_body(context: LiveContext, exchange: Exchange) -> ProgramResult:
    runner = context.program_runner()
    body = _HostedBody(exchange, runner.wakeup)
    with unwrap_errors(HostLost, WorkflowError):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(body.receive)
            result = await runner.run_tolerantly(body)
            tasks.cancel_scope.cancel()
    return result


class _HostedBody(Program):
    """A function's body in a Pi host. Nothing confines it, so it can also emit commands between outcomes."""

    def __init__(self, exchange: Exchange, wakeup: Condition) -> None:
        self._exchange, self._wakeup = exchange, wakeup
        self._commands: Activation = []
        self._sent = 0
        self._is_waiting = False
        """Whether it has emitted all that followed from the outcomes that it was sent."""

    async def receive(self) -> None:
        """Collect the body's commands until it ends."""
        while isinstance(response := await self._exchange.receive(), host.FunctionCommands):
            self._commands += msgspec.convert(response.commands, Activation)
            self._is_waiting = response.delivered == self._sent
            self._wakeup.notify_all()
        assert isinstance(response, host.Done | Failed)
        self._commands.append(Threw(response.failure) if isinstance(response, Failed) else Returned(response.value))
        self._is_waiting = True
        self._wakeup.notify_all()

    def has_commands(self) -> bool:
        return bool(self._commands)

    async def start(self) -> Activation:
        await self._wakeup.wait_for(lambda: self._is_waiting)
        commands, self._commands = self._commands, []
        return commands

    async def activate(self, resolutions: Sequence[Resolution]) -> tuple[int, Activation]:
        if self._commands or not resolutions:
            return 0, await self.start()
        call, outcome, _ = resolutions[0]
        self._sent, self._is_waiting = self._sent + 1, False
        if isinstance(outcome, Fault):
            self._exchange.send(host.DeliverOutcome(call, None, outcome.failure, outcome.path))
        else:
            self._exchange.send(host.DeliverOutcome(call, msgspec.Raw(outcome.json), None, ""))
        return 1, await self.start()
