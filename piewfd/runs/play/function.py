"""Plays a registered function against the log.

Its body is not sandboxed, so it need not take the same course twice. Each request is looked up by its identity: one
that the log has is answered from there, and any other runs anew.
"""

import heapq
from typing import assert_never

import anyio
import msgspec
from anyio.lowlevel import checkpoint
from msgspec.structs import replace

from piewf_protocol import host
from piewf_protocol.base import Json
from piewf_protocol.catalog import FunctionEntry
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import FunctionStarted
from piewfd.operations.agent.host.exchange import Exchange, HostLost
from piewfd.operations.agent.outfit import Outfitter
from piewfd.operations.agent.schema import objection
from piewfd.operations.job import Interrupted, Job
from piewfd.programs.program import Call, Entered, Left, Log, Noted, Phase, Returned, Step, Threw
from piewfd.runs.dispatcher import Dispatcher
from piewfd.runs.play.identity import Identities
from piewfd.runs.play.replay import BREATH
from piewfd.runs.play.requests import remark
from piewfd.runs.play.workshop import Workshop
from piewfd.views.operation import Operation

_LOSSES_TO_ISOLATE = 2
_LOSSES_TO_FAIL = 4
_HEALTHY_SECONDS = 120  # a crash after so long is no sign of a loop
_DEPTH_LIMIT = 32


async def run_function(job: Job, outfitter: Outfitter, dispatcher: Dispatcher, workshop: Workshop) -> Json:
    if job.operation.starts or job.subject in job.site.state.created.functions:
        _require_loaded(job.subject, (await outfitter.survey()).registered)
    definition = await outfitter.function(job.subject)
    if len(job.site.state.ancestors(job.operation)) > _DEPTH_LIMIT:
        message = f"{job.subject} is called from {_DEPTH_LIMIT} functions deep. Look for a recursion that never ends."
        raise WorkflowError(Code.SCRIPT_ERROR, message)
    await _require_fit(definition, "input", job.options["input"])
    try:
        value = await _through_losses(job, definition, outfitter, dispatcher, workshop)
    except WorkflowError:
        await dispatcher.cancel_children(job.operation)
        raise
    await dispatcher.cancel_children(job.operation)  # what an earlier course of the body asked for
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
    job: Job, definition: FunctionEntry, outfitter: Outfitter, dispatcher: Dispatcher, workshop: Workshop
) -> Json:
    """Its children carry on while the body is started again."""
    settings, losses = outfitter.settings.extension_settings, 0
    usual = workshop.shared if definition.file.startswith(host.BUNDLED) else workshop.own
    while losses < _LOSSES_TO_FAIL:
        job.site.journal.append(FunctionStarted(path=job.path))
        await job.site.journal.durable()
        progress, began = len(job.operation.children), anyio.current_time()
        # A host to itself tells the body that crashes hosts from those that only shared one with it.
        place = usual(outfitter) if losses < _LOSSES_TO_ISOLATE else workshop.apart(outfitter, job.mark)
        try:
            async with place as bench:
                _require_loaded(job.subject, bench.registered)
                order = host.Invoke(bench.project, workshop.run, job.subject, job.options["input"], settings)
                async with bench.host.exchange(order) as exchange:
                    return await _Invocation(job, exchange, dispatcher).play()
        except HostLost as lost:
            was_healthy = len(job.operation.children) > progress or anyio.current_time() - began > _HEALTHY_SECONDS
            losses, cause = 1 if was_healthy else losses + 1, str(lost)
    raise WorkflowError(Code.WORKER_UNRESPONSIVE, f"Pi crashed {losses} times under {job.subject}. {cause}")


class _Invocation:
    def __init__(self, job: Job, exchange: Exchange, dispatcher: Dispatcher) -> None:
        self._job = job
        self._function = job.operation
        self._exchange = exchange
        self._dispatcher = dispatcher
        self._news = dispatcher.family_news(job.operation)
        self._identities = Identities(job.operation.request)
        self._logged = {child.path for child in job.operation.children if child.state != "cancelled"}
        self._logged |= dispatcher.paid_for(job.operation)
        self._has_strayed = False
        """Whether it has asked for anything that it had not before."""
        self._has_caught_up = False
        self._sayings = 0
        self._remarks = 0
        self._open: dict[str, int] = {}
        self._ready: list[tuple[tuple[int, int], int, str]] = []
        self._noticed = len(job.operation.settled_children)
        self._handed = 0
        self._is_waiting = False
        """Whether the body has said all that followed from the last outcome."""

    async def play(self) -> Json:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._hand_over_outcomes)
                while isinstance(report := await self._exchange.receive(), host.Stepped):
                    await self._hear(report)
                tasks.cancel_scope.cancel()
        except* (HostLost, WorkflowError) as errors:
            raise errors.exceptions[0] from None
        if self._logged and (self._has_strayed or isinstance(report, host.Done)):
            self._job.site.warn(
                f"The function {self._job.subject} took another course when it was replayed, and no longer asked for "
                f"{min(self._logged)}. Whatever it asked for instead ran anew."
            )
        if isinstance(report, host.Failed):
            raise WorkflowError.of(report.failure)
        assert isinstance(report, host.Done)
        return report.value

    async def _hear(self, step: host.Stepped) -> None:
        self._is_waiting = False
        outer = self._function.request.scope
        for saying in msgspec.convert(step.sayings, Step):
            match saying:
                case Call():
                    await self._hear_call(replace(saying, scope=outer + saying.scope))
                case Entered() | Left():
                    self._hear_remark(replace(saying, scope=outer + saying.scope))
                case Phase() | Log():
                    self._hear_remark(saying)
                case Noted() | Returned() | Threw():
                    raise AssertionError("a body is no graph, and its last word closes its exchange")
                case _:
                    assert_never(saying)
            self._sayings += 1
            if self._sayings % BREATH == 0:
                await checkpoint()
        self._is_waiting = step.handed == self._handed
        if self._is_waiting and self._open and not self._has_caught_up and not self._can_hand_over():
            self._has_caught_up = True
            self._dispatcher.set_aside(self._logged)
        self._news.announce()

    async def _hear_call(self, call: Call) -> None:
        child = await self._dispatcher.nest(self._function, call, self._identities)
        self._has_strayed |= child.path not in self._logged
        self._logged.discard(child.path)
        self._open[child.path] = call.number
        self._notice(child)

    def _hear_remark(self, saying: Entered | Left | Phase | Log) -> None:
        self._remarks += 1
        if self._remarks > self._function.remarks:
            self._job.site.journal.append(remark(saying, self._function.path))

    def _notice(self, child: Operation) -> None:
        if child.outcome and child.path in self._open:
            heapq.heappush(self._ready, (self._dispatcher.rank(child), self._open.pop(child.path), child.path))

    def _can_hand_over(self) -> bool:
        settled = self._function.settled_children
        for child in settled[self._noticed :]:
            self._notice(child)
        self._noticed = len(settled)
        return self._is_waiting and bool(self._ready)

    async def _hand_over_outcomes(self) -> None:
        """One at a time, and in the order of the log, so that a race comes out as it did before."""
        while True:
            await self._news.until(self._can_hand_over)
            _, number, path = heapq.heappop(self._ready)
            child, self._is_waiting = self._job.site.state.operations[path], False
            self._handed += 1
            value = msgspec.Raw(await self._job.site.journal.unpack(child.value)) if child.value else None
            self._exchange.send(host.Hand(number, self._dispatcher.onward.of_value(value), child.error, path))
