"""Turns a program's commands into events, and logged outcomes into what a program is given."""

from collections.abc import Callable
from typing import Literal, Protocol, cast

import msgspec

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event, OperationEffects, OperationRequested, Payload
from piewf_protocol.formats import strip_escapes
from piewfd.engine import program
from piewfd.engine.lineage.lineage import Lineage
from piewfd.engine.lineage.notes import on_lost_processes
from piewfd.engine.lineage.records import Record
from piewfd.engine.program import Call, Fault, Outcome, Value
from piewfd.engine.replay.identity import Identity
from piewfd.engine.replay.relocation import Relocation
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.failures.messages import without_tool_output

_MAX_OPERATIONS = 250_000  # each takes about 3 KB of the daemon's memory for as long as its run is live
_MAX_WARNINGS = 16
_TITLE_LENGTH = 60
_LABEL_LENGTH = 200


class EventLog(Protocol):
    """A run's journal, or a plan's stand-in for one. It folds what is appended into the run's state and lineage."""

    def append(self, event: Event) -> None: ...

    def pack(self, value: object, *, repeats: bool = False) -> Payload: ...

    async def unpack(self, payload: Payload) -> bytes: ...


class EarlierValues(Protocol):
    """Reads what the runs before a retry have stored."""

    async def value_from(self, run_id: str, payload: Payload) -> bytes: ...

    async def effects_of(self, cached: Record, pack: Callable[[object], Payload]) -> OperationEffects:
        """Return an earlier operation's effects, with their values copied into this run by `pack`."""


async def outcome_of(operation: Operation, log: EventLog) -> Outcome:
    if operation.error:
        return Fault(operation.error, operation.path)
    assert operation.value
    return Value(await log.unpack(operation.value))


def operation_for(
    call: Call,
    identity: Identity,
    state: RunState,
    log: EventLog,
    lineage: Lineage | None,
    parent: Operation | None,
    woken_by: str | None = None,
) -> Operation:
    """Return a call's operation. If the call is new, log it first and, in a retry, why it cannot be reused."""
    if identity.path in state.operations:
        return state.operations[identity.path]
    if len(state.operations) >= _MAX_OPERATIONS:
        raise WorkflowError(
            Code.RPC_LIMIT_EXCEEDED,
            f"A run is limited to {_MAX_OPERATIONS:,} operations. Look for a loop that never ends, or share the work "
            "among several runs.",
        )
    request = requested(call, identity, parent.path if parent else None, state.phase, log.pack)
    request = msgspec.structs.replace(request, woken_by=woken_by) if woken_by else request
    log.append(lineage.decide(request) if lineage else request)
    return state.operations[identity.path]


async def log_reuse(path: str, earlier: EarlierValues, log: EventLog, lineage: Lineage) -> None:
    """Log the outcome of an operation's source as its own, with what later operations need of it."""
    cached = lineage.source_of(path)
    assert cached
    operation, effects, value_from = cached.operation, await earlier.effects_of(cached, log.pack), earlier.value_from
    value = operation.value and log.pack(msgspec.Raw(await value_from(cached.run_id, operation.value)))
    if operation.request.turn and (prepared := operation.agent.prepared):  # the next turn needs these
        resources = log.pack(msgspec.Raw(await value_from(cached.run_id, prepared.resources)), repeats=True)
        log.append(msgspec.structs.replace(prepared, path=path, resources=resources))
    if value is None:
        assert operation.error
        if operation.command.partial_output:
            output = log.pack(msgspec.Raw(await value_from(cached.run_id, operation.command.partial_output)))
            reason: Literal["timeout", "output"] = "timeout" if operation.command.timed_out else "output"
            log.append(events.ShellAborted(path=path, reason=reason, output=output))
        log.append(events.OperationFailed(path=path, error=operation.error, effects=effects))
        return
    if operation.agent.ended_at:
        log.append(events.AgentTurnEnded(path=path, position=operation.agent.ended_at))
    if (starter := lineage.records[path].lost_processes) and len(lineage.state.warnings) <= _MAX_WARNINGS:
        log.append(events.RunWarned(message=on_lost_processes(starter)))
    source, exit_code = operation.reused_from or cached.run_id, operation.exit_code
    log.append(events.OperationReused(path=path, source=source, value=value, exit_code=exit_code, effects=effects))


def requested(
    call: Call, identity: Identity, parent: str | None, phase: str | None, pack: Callable[[object], Payload]
) -> OperationRequested:
    """Return the event for a call. Its handler has yet to validate it, so an option may hold anything."""
    options = {} if call.kind == "tool" else call.options
    if isinstance(env := options.get("env"), dict):  # the log is shown to people, and the values may be secrets
        options = {**options, "env": list(env)}
    label = _text(call.subject if call.kind in ("checkpoint", "ask") else options.get("label"))
    turn = identity.turn
    return OperationRequested(
        path=identity.path,
        kind=call.kind,
        scope=call.scope,
        frame=call.frame,
        digest=identity.digest,
        title=f"{title(label or turn.handle)} #{turn.number}" if turn else title(label or call.subject),
        label=label,
        phase=_text(options.get("phase")) or phase,
        request=pack({"subject": call.subject, "options": options}),
        parent=parent,
        turn=turn,
        policy=call.policy,
        after=call.after,
        groups=call.groups,
    )


def marker_event(command: program.MarkerCommand, emitter: str | None, relocation: Relocation, log: EventLog) -> Event:
    """Return the event for a marker. `emitter` is the path of the function that emitted it, if any."""
    match command:
        case program.Entered(scope, frame, parent):
            return events.ScopeEntered(emitter=emitter, scope=scope, frame=frame, parent=parent)
        case program.Left(scope, failed, frame):
            return events.ScopeLeft(emitter=emitter, scope=scope, frame=frame, failed=failed)
        case program.Phase(name):
            return events.PhaseEntered(emitter=emitter, name=name)
        case program.Log():
            return events.Logged(emitter=emitter, message=relocation.of_fields(command, "message").message)
        case program.Nulled(failure, failed_at, item):
            return events.Nulled(emitter=emitter, error=without_tool_output(failure), failed_at=failed_at, item=item)
        case program.Annotate(event):
            tables = {name: each for name, each in msgspec.structs.asdict(event).items() if isinstance(each, dict)}
            packed = {
                name: {key: log.pack(relocation.of_value(each.value)) for key, each in table.items()}
                for name, table in tables.items()
            }
            return cast(Event, msgspec.structs.replace(event, **packed))


def _text(value: object) -> str | None:
    return value[:_LABEL_LENGTH] if isinstance(value, str) and value.strip() else None


def title(text: str) -> str:
    """Return the start of the text as one short, printable line."""
    first_line = strip_escapes(text[:1000]).strip().partition("\n")[0].strip()
    line = "".join(character if character.isprintable() else " " for character in first_line)
    return line if len(line) <= _TITLE_LENGTH else f"{line[: _TITLE_LENGTH - 1]}…"
