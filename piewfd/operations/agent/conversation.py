"""Follows one conversation in a host: logs what happens in it, and answers the host's questions."""

from collections import Counter
from contextlib import suppress

import anyio
import msgspec

from piewf_protocol import events, host
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.transport import LOCAL
from piewf_protocol.usage import Accounting
from piewfd.harnesses.pi.exchange import error_of
from piewfd.harnesses.pi.host import Conversation, Host
from piewfd.operations.agent.access import Deferred, ModelAccess
from piewfd.operations.agent.clock import Clock, OutOfTime
from piewfd.operations.agent.saving import Saver
from piewfd.operations.agent.terminal.handover import AttachRequested, Handover, Start
from piewfd.operations.context import OperationContext
from piewfd.settings.schema import objection


async def converse(
    context: OperationContext,
    pi: Host,
    order: host.Converse,
    start: Start,
    timeout_ms: int | None,
    clock: Clock,
    access: ModelAccess,
    saver: Saver,
) -> Json:
    """`start` gives a new order each time that the session moves to a terminal, or back."""
    conversation, is_deferred = None, False

    async def talk(pi: Host, order: host.Converse) -> Json:
        nonlocal conversation
        conversation = None
        try:
            async with pi.converse(order) as conversation, context.children.attending(conversation, clock) as attended:
                if order.call:
                    await _set_up(context, conversation, order)
                with clock.running(unless=context.operation.agent.attachment == "held"):
                    return await _follow(context, attended, order, clock, access, saver)
        finally:
            if conversation and conversation.closing:  # an agent that is cut off has still cost something
                _record_spending(context, conversation.closing.spent)

    try:
        with suppress(OutOfTime):
            return await Handover(context, pi, talk).converse(order, start)
    except Deferred:
        is_deferred = True
        raise
    finally:
        if not is_deferred:  # a wait for the provider does not give it more time
            clock.reset()
    if conversation and isinstance(conversation.closing, host.Answered):
        return conversation.closing.value  # it came while the agent was being aborted
    await context.end_processes()
    raise WorkflowError(
        Code.AGENT_TIMEOUT, f"The agent had no result after {timeout_ms} ms. Raise its `timeoutMs`, or ask for less."
    )


async def _set_up(context: OperationContext, conversation: Conversation, order: host.Converse) -> None:
    """Waits for the setup hooks, whose time is not the agent's."""
    report = await conversation.receive()
    if isinstance(report, host.Failed):
        raise error_of(report)
    assert isinstance(report, host.SetUp)
    context.emit(events.AgentSetUp(path=context.path, **msgspec.structs.asdict(report)))
    if report.transport != LOCAL and (order.confined or order.has_tool_hooks):
        context.warn(f"What the transport {report.transport} runs by itself is outside the sandbox and tool hooks.")


async def _follow(
    context: OperationContext,
    conversation: Conversation,
    order: host.Converse,
    clock: Clock,
    access: ModelAccess,
    saver: Saver,
) -> Json:
    path, told = context.path, Counter(order.notes)
    while True:
        match report := await conversation.receive():
            case host.Opened():
                logged = context.operation.agent.attempts[-1].in_session
                context.emit(
                    events.AgentOpened(
                        path=path,
                        session_id=report.session_id,
                        thinking=report.thinking,
                        transport=report.transport,
                        locator=report.locator,
                        forgotten=logged - report.spent if report.spent.tokens < logged.tokens else None,
                    )
                )
                _record_spending(context, report.spent)
                if context.operation.agent.attachment == "held":
                    access.between_requests()
            case host.Metered():
                _record_spending(context, report.spent)
            case host.SystemPrompt():
                context.emit(events.AgentPrompted(path=path, system_prompt=context.pack(report.text, repeats=True)))
            case host.Replied():
                context.emit(events.AgentReplied(path=path, text=context.pack(report.text)))
                _record_spending(context, report.spent)
                access.replied()
            case host.Refused():
                paid = _record_spending(context, report.spent)
                is_governed = await access.refused(report, paid=paid) and context.operation.agent.attachment != "held"
                conversation.send(host.Again() if is_governed else host.Proceed())
            case host.Gate():
                if report.before == "turn":
                    with clock.paused():
                        await saver.save()
                await _pass_governor(context, report, clock, access)
                await context.flush()  # nothing more is spent while the log cannot be written
                notes = Counter(context.check_budget(launch=False) + context.operation.agent.steering)
                if report.before == "turn" and not order.display and context.attach_requests.to(path):
                    raise AttachRequested
                for text in (notes - told).elements():
                    conversation.send(host.Steer(text))
                told |= notes
                conversation.send(host.Proceed())
            case host.Warned():
                context.warn(report.message)
            case host.Held():
                clock.stop()
                context.emit(events.AgentAttached(path=path, held=True))
            case host.ToolStarted():
                context.emit(events.ToolStarted(path=path, call=report.call, name=report.name, file=report.file))
            case host.ToolEnded():
                context.emit(events.ToolEnded(path=path, call=report.call, failed=report.failed))
            case host.ToolUse():
                assert context.tool_hooks
                conversation.send(host.Verdict(await context.tool_hooks.check(context, report)))
            case host.Proposed():
                fault = await anyio.to_thread.run_sync(objection, order.output_schema, report.value)
                conversation.send(host.Verdict(fault))
            case host.Answered():
                return report.value
            case host.Failed():
                raise access.after_failure(error_of(report))


async def _pass_governor(context: OperationContext, gate: host.Gate, clock: Clock, access: ModelAccess) -> None:
    """A person who holds the agent decides for themselves when to ask."""
    if gate.before == "tools" or context.operation.agent.attachment == "held":
        return access.between_requests()
    context.check_budget(launch=False)  # there is no sense in waiting, only to be stopped
    with clock.paused():
        return await access.before_turn()


def _record_spending(context: OperationContext, total: Accounting | None) -> bool:
    """The host reports a session's total, so whatever a crash kept from the log is made up for here."""
    logged = context.operation.agent.attempts[-1].in_session
    if total is None or (total.tokens <= logged.tokens and total.cost <= logged.cost + 1e-9):
        return False
    context.emit(events.AgentSpent(path=context.path, spent=total - logged))
    return True
