"""What the timeline keeps of a phase and of an operation, and the lane that each is drawn as."""

from typing import cast

import msgspec

from piewf_protocol.base import Json
from piewf_protocol.errors import Failure
from piewf_protocol.events import Payload, PhaseEntered
from piewf_protocol.states import FINISHED, OperationStatus
from piewf_protocol.timeline import Doing, Lane, Stretch
from piewf_protocol.tree import NodeKind
from piewfd.model.operation import Operation
from piewfd.views.failures.messages import without_tool_output
from piewfd.views.status.tree import artifacts_of

_DEPTH_LIMIT = 12
_ERROR_LENGTH = 16 * 1024
_ANSWER_LENGTH = 500


def phase_id(name: str) -> str:
    return f"phase {name}"


class Phase(msgspec.Struct):
    entered: PhaseEntered
    """For the first time."""
    state: OperationStatus = "running"
    ended_at: int | None = None

    def lane(self) -> Lane:
        name, stretches = self.entered.name, [Stretch("running", self.entered.at)]
        return Lane(phase_id(name), self.entered.seq, "phase", name, self.state, stretches, self.ended_at)


class Track(msgspec.Struct):
    operation: Operation
    depth: int
    """How many frames of its scope are its parent's."""
    follows: str | None
    stretches: list[Stretch] = []
    ended_at: int | None = None
    last_child: str | None = None
    change: str | None = None

    def catch_up(self, at: int) -> None:
        operation = self.operation
        if operation.state in FINISHED:
            self.ended_at = at
            if operation.reused_from:
                self.stretches = [Stretch("reused", at)]
        elif not self.stretches or self.stretches[-1].doing != _doing(operation):
            self.stretches.append(Stretch(_doing(operation), at))

    def lane(self) -> Lane:
        operation = self.operation
        request, kind = operation.request, operation.shown_kind
        return Lane(
            id=request.path,
            seq=request.seq,
            kind=cast(NodeKind, kind),  # other bookkeeping has no track
            title=operation.caption,
            state=operation.state,
            stretches=self.stretches[:],
            ended_at=self.ended_at,
            parent=request.parent or (None if request.phase is None else phase_id(request.phase)),
            scope=[frame.name for frame in request.scope[self.depth : _DEPTH_LIMIT] if frame.kind != "worktree"],
            follows=self.follows,
            last_child=self.last_child,
            reused_from=operation.reused_from,
            worktree=operation.worktree,
            queue=operation.remote.dispatch.queue if operation.remote else None,
            worker=operation.remote.worker if operation.remote else None,
            error=_error(operation),
            artifacts=artifacts_of(operation),
            change=self.change,
            accounting=operation.spent if operation.agent.attempts else None,
            model=operation.model,
            role=operation.role,
            attempts=len(operation.agent.attempts),
            steering=operation.agent.steering[:],
            exit_code=operation.exit_code if kind == "shell" and operation.command_result else None,
            variables=_variables(request.request) if kind == "shell" else [],
            answer=_answer(operation.value) if operation.question_name else None,
        )


def _doing(operation: Operation) -> Doing:
    if operation.state == "queued" and not operation.question_name:
        return "queued"
    is_working = operation.state == "running" and not (operation.only_waits or operation.wait_until)
    return "running" if is_working else "waiting"


def _error(operation: Operation) -> Failure | None:
    if (error := operation.error) is None:
        return None
    return Failure(
        error.code, "" if operation.request.kind == "tool" else without_tool_output(error).message[:_ERROR_LENGTH]
    )


def _variables(request: Payload) -> list[str]:
    written: Json = request.value
    match written:
        case {"options": {"env": list(names) | dict(names)}}:
            return [str(name) for name in names]
    return []


def _answer(value: Payload | None) -> str | None:
    return value.value[:_ANSWER_LENGTH] if value and isinstance(value.value, str) else None
