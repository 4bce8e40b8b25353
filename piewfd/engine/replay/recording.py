"""From what a program says to the log's events, and from a logged outcome to what the program is handed."""

import re
from collections.abc import Awaitable, Callable
from typing import Literal, Protocol

import msgspec

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event, OperationEffects, OperationRequested, Payload
from piewfd.engine.lineage.lineage import CachedResult, Lineage
from piewfd.engine.program import (
    Call,
    Entered,
    Fault,
    Left,
    Log,
    Nulled,
    Outcome,
    Phase,
    Value,
)
from piewfd.engine.replay.identity import Identity
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.views.failures.messages import without_tool_output

_MOST_OPERATIONS = 250_000  # each takes about 3 KB of the daemon's memory for as long as its run is live
_TITLE_LENGTH = 60
_LABEL_LENGTH = 200
_ESCAPE_CODE = re.compile(
    r"(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x00-\x1f\x7f-\x9f]*(?:\x07|\x1b\\|\x9c)"  # a control string
    r"|(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[()][0-~]"
)


class Recorder(Protocol):
    """Folds what is appended into the run's state, and into its lineage if it has one."""

    def append(self, event: Event) -> None: ...

    def pack(self, value: object, *, repeats: bool = False) -> Payload: ...

    async def unpack(self, payload: Payload) -> bytes: ...


async def outcome_of(operation: Operation, recorder: Recorder) -> Outcome:
    if operation.error:
        return Fault(operation.error, operation.path)
    assert operation.value
    return Value(await recorder.unpack(operation.value))


def log_request(
    call: Call,
    identity: Identity,
    state: RunState,
    recorder: Recorder,
    lineage: Lineage | None,
    parent: str | None = None,
) -> None:
    if len(state.operations) >= _MOST_OPERATIONS:
        raise WorkflowError(
            Code.RPC_LIMIT_EXCEEDED,
            f"A run is limited to {_MOST_OPERATIONS:,} operations. Look for a loop that never ends, or share the work "
            "among several runs.",
        )
    request = requested(call, identity, parent, state.phase, recorder.pack)
    recorder.append(msgspec.structs.replace(request, cause=lineage.cause_to_run(request)) if lineage else request)


async def log_reuse(
    cached: CachedResult,
    effects: OperationEffects,
    value_from: Callable[[str, Payload], Awaitable[bytes]],
    recorder: Recorder,
    lineage: Lineage,
) -> None:
    operation = cached.operation
    value = operation.value and recorder.pack(msgspec.Raw(await value_from(cached.run_id, operation.value)))
    if operation.request.turn and (prepared := operation.agent.prepared):  # the next turn needs these
        resources = recorder.pack(msgspec.Raw(await value_from(cached.run_id, prepared.resources)), repeats=True)
        recorder.append(msgspec.structs.replace(prepared, resources=resources))
    if value is None:
        assert operation.error
        if operation.command.partial_output:
            output = recorder.pack(msgspec.Raw(await value_from(cached.run_id, operation.command.partial_output)))
            reason: Literal["timeout", "output"] = "timeout" if operation.command.timed_out else "output"
            recorder.append(events.ShellCut(path=operation.path, reason=reason, output=output))
        recorder.append(events.OperationFailed(path=operation.path, error=operation.error, effects=effects))
        return
    if operation.agent.ended_at:
        recorder.append(events.AgentTurnEnded(path=operation.path, position=operation.agent.ended_at))
    if warning := lineage.doubt(operation.path):
        recorder.append(events.RunWarned(message=warning))
    source, exit_code = operation.reused_from or cached.run_id, operation.exit_code
    recorder.append(
        events.OperationReused(path=operation.path, source=source, value=value, exit_code=exit_code, effects=effects)
    )


def requested(
    call: Call, identity: Identity, parent: str | None, phase: str | None, pack: Callable[[object], Payload]
) -> OperationRequested:
    """Its operation has yet to judge the call, so an option may hold anything."""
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
    )


def remark(command: Entered | Left | Phase | Log | Nulled, emitter: str | None) -> Event:
    match command:
        case Entered():
            return events.ScopeEntered(emitter=emitter, scope=command.scope, frame=command.frame, parent=command.parent)
        case Left():
            return events.ScopeLeft(emitter=emitter, scope=command.scope, frame=command.frame, failed=command.failed)
        case Phase(name):
            return events.PhaseEntered(emitter=emitter, name=name)
        case Log(message):
            return events.Logged(emitter=emitter, message=message)
        case Nulled(failure, failed_at, item):
            return events.Nulled(emitter=emitter, error=without_tool_output(failure), failed_at=failed_at, item=item)


def noted(event: Event, pack: Callable[[object], Payload]) -> Event:
    tables = {name: getattr(event, name) for name in ("context", "updates") if hasattr(event, name)}
    packed = {name: {key: pack(each.value) for key, each in table.items()} for name, table in tables.items()}
    return msgspec.structs.replace(event, **packed)


def _text(value: object) -> str | None:
    return value[:_LABEL_LENGTH] if isinstance(value, str) and value.strip() else None


def title(text: str) -> str:
    first_line = _ESCAPE_CODE.sub("", text[:1000]).strip().partition("\n")[0].strip()
    line = "".join(character if character.isprintable() else " " for character in first_line)
    return line if len(line) <= _TITLE_LENGTH else f"{line[: _TITLE_LENGTH - 1]}…"
