"""Keeps a program and its log in step. No I/O.

A program always starts from the top. What it says is checked against the log for as far as the log goes, and
appended from there on; outcomes are handed to it in the log's order. So a live run is a replay that has caught up.
"""

from collections import deque
from typing import Protocol, assert_never

from piewf_protocol import events
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Event, Payload
from piewfd.programs.program import Call, Entered, Left, Log, Phase, Returned, Step, Threw
from piewfd.runs.identity import Identities, storable_request, text_option, title
from piewfd.views.state import Operation, State


class Recorder(Protocol):
    """Folds what is appended into the state."""

    def append(self, event: Event) -> None: ...

    def pack(self, value: object) -> Payload: ...


class Replay:
    def __init__(self, state: State, recorder: Recorder) -> None:
        self._state = state
        self._recorder = recorder
        self._identities = Identities()
        self._expected = deque(state.operations.values())
        self._remarks = 0
        self._handed = 0
        self._open: dict[str, Call] = {}
        self._unclaimed: list[str] = []

    def hear(self, step: Step) -> Returned | Threw | None:
        """Take in what the program said, and give its last word if that was among it."""
        for saying in step:
            match saying:
                case Call():
                    self._hear_call(saying)
                case Entered(scope):
                    self._hear_remark(events.ScopeEntered(scope=scope))
                case Left(scope, failed):
                    self._hear_remark(events.ScopeLeft(scope=scope, failed=failed))
                case Phase(name):
                    self._hear_remark(events.PhaseEntered(name=name))
                case Log(message):
                    self._hear_remark(events.Logged(message=message))
                case Returned() if self._expected:
                    raise _diverged(f"no longer asks for {self._expected[0].path}")
                case Returned() | Threw():
                    return saying
                case _:
                    assert_never(saying)
        return None

    @property
    def caught_up(self) -> bool:
        return self._handed == len(self._state.settled)

    def next_outcome(self) -> tuple[Call, Operation]:
        """The call to answer next, and the operation that holds its outcome. Only while not `caught_up`."""
        operation = self._state.settled[self._handed]
        if operation.path not in self._open:
            raise _diverged(f"no longer asks for {operation.path}")
        self._handed += 1
        return self._open.pop(operation.path), operation

    def claim_work(self) -> list[tuple[Call, Operation]]:
        """The calls that have no outcome, each given once, in the order in which they were made."""
        paths, self._unclaimed = self._unclaimed, []
        return [(self._open[path], self._state.unsettled[path]) for path in paths if path in self._state.unsettled]

    def _hear_remark(self, event: Event) -> None:
        self._remarks += 1
        if self._remarks > self._state.remarks:
            self._recorder.append(event)

    def _hear_call(self, call: Call) -> None:
        path, digest = self._identities.of(call)
        if self._expected:
            logged = self._expected.popleft().request
            if (logged.path, logged.digest) != (path, digest):
                raise _diverged(f"asks for {path} where it asked for {logged.path}")
        else:
            self._recorder.append(self._request(call, path, digest))
        self._open[path] = call
        self._unclaimed.append(path)

    def _request(self, call: Call, path: str, digest: str) -> events.OperationRequested:
        return events.OperationRequested(
            path=path,
            kind=call.kind,
            scope=call.scope,
            digest=digest,
            title=title(call),
            label=text_option(call, "label"),
            phase=text_option(call, "phase") or self._state.phase,
            request=self._recorder.pack(storable_request(call)),
        )


def _diverged(how: str) -> WorkflowError:
    return WorkflowError(
        Code.RESUME_INCOMPATIBLE, f"The workflow has left the course in its log: it {how}. Launch it anew."
    )
