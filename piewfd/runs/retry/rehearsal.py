"""Plays a retry in memory, for as far as it can go without running anything."""

from collections.abc import Callable

import msgspec

from piewf_protocol import events
from piewf_protocol.events import Event, Payload, RunCreated
from piewfd.programs.program import Program, Returned, Threw
from piewfd.runs.replay import Replay, Work
from piewfd.runs.retry.heritage import Heritage
from piewfd.runs.retry.lineage import Lineage, Rollback
from piewfd.views.operation import Operation
from piewfd.views.state import State


class Rehearsal:
    """Stands in for both the journal and the live run."""

    def __init__(self, created: RunCreated, lineage: Lineage, heritage: Heritage) -> None:
        self.state = State.of(created)
        self.lineage = lineage
        self.rollbacks: dict[str, Rollback] = {}
        self.last_word: Returned | Threw | None = None
        self.value_from = heritage.value_from

    async def play(self, program: Program) -> None:
        self.last_word = await Replay(self.state, self, self.lineage).play(program, self)

    def append(self, event: Event) -> None:
        event = msgspec.structs.replace(event, seq=self.state.seq + 1)
        self.state.apply(event)
        self.lineage.apply(event)

    def pack(self, value: object) -> Payload:
        return Payload(value)

    async def unpack(self, payload: Payload) -> bytes:
        return msgspec.json.encode(payload.value)

    async def leave_to_go_on(self) -> None:
        pass

    async def carry_out(self, work: Work, has_outcome: Callable[[], bool]) -> bool:
        for _, operation in work:
            if operation.worktree and (rollback := self.lineage.rollback_before(operation)):
                name, discarded = operation.worktree, rollback.discarded
                self.rollbacks[name] = rollback
                self.append(
                    events.WorktreeRolledBack(name=name, commit=rollback.commit, backup="", discarded=discarded)
                )
            if operation.is_bookkeeping:
                self.append(events.OperationCompleted(path=operation.path, value=Payload(self._foreseen(operation))))
        return has_outcome()

    def _foreseen(self, operation: Operation) -> object:
        """Opening and closing a worktree need not stop a plan."""
        if operation.request.kind == "commit":
            return None
        worktree = self.state.worktrees.get(operation.worktree or "")
        return {"path": worktree.root, "branch": worktree.branch} if worktree else {"path": "(new)", "branch": "(new)"}
