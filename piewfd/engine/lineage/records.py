"""The records of a lineage's operations, and the indexes in which a call finds those that could answer it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from piewf_protocol import events
from piewf_protocol.budget import Usage
from piewf_protocol.errors import Code
from piewf_protocol.events import OperationId, OperationRequested
from piewf_protocol.scope import BRANCHES
from piewfd.engine.lineage.dependencies import Dependencies, Node
from piewfd.model.operation import Operation

_RECOVERABLE = (Code.AGENT_FAILED, Code.AGENT_TIMEOUT, Code.AGENT_TURN_LIMIT, Code.PROVIDER_UNAVAILABLE)


@dataclass(eq=False, slots=True)
class Execution:
    """One time that a call was carried out. Records that reuse or continue it share it, and it owns the files."""

    operation: Operation
    """The operation that began it."""
    expected_in: set[int] = field(default_factory=set)
    """The revisions that last kept it, and so will again unless a failure that is made good changes their course."""
    is_overwritten: bool = False
    """Whether a run that did without it has since worked in its folder, where not all can be rolled back."""


@dataclass(frozen=True, slots=True)
class CallKeys:
    """What a call has in common with those that it may take an outcome from."""

    path: str
    """Its path, under the one that its parent had when that ran."""
    scope: Hashable
    """Is equal for equal calls of one scope, whatever their order."""
    pool: Hashable | None
    """Is equal for equal calls of all the branches of one `parallel` or `pipeline`."""

    @classmethod
    def of(cls, request: OperationRequested, parent: "Record | None") -> "CallKeys":
        below = request.path.removeprefix(request.parent or "")
        call = request.kind, request.digest
        scope = parent and parent.keys.scope, below.rpartition(f"{request.kind}:")[0], call
        frames = tuple(None if frame.kind in BRANCHES else frame for frame in request.scope)
        pool = (parent and parent.keys.pool, frames, call) if None in frames else None
        return cls(((parent.source or parent).origin.path if parent else "") + below, scope, pool)


@dataclass(eq=False, slots=True)
class Record:
    """One operation of one run, whether or not it finished."""

    operation: Operation
    run_id: str
    revisions: set[int]
    """Those for which there has been no edit since its run. All the run's records share the set."""
    number: int
    """Counts its program's calls from 1."""
    keys: CallKeys
    after: Dependencies
    is_awaited: bool
    """Whether `after` is what its code awaited, and not inferred from its frame."""
    execution: Execution
    source: "Record | None"
    """The earlier record that it reuses, continues or repeats."""
    children: list["Record"] = field(default_factory=list)
    outcome: Dependencies | None = None
    order: tuple[int, int] = (0, 0)
    """Sorts a run's outcomes as its program got them."""
    script: tuple[str, events.SavedScript] | None = None
    """For a call of `workflow()`: the ID of the run whose log holds the saved script, and that script."""
    start: events.WorktreeStart | None = None
    """For the opening of a worktree: where that started."""
    lost_processes: Operation | None = None
    """The operation, this one or one below it, whose background processes were ended with its run."""
    has_same_inputs: bool = False
    """Whether it depends on the same outcomes as its source."""
    has_nulls: bool = False
    """Whether a failure inside it became null."""
    has_changed_child: bool = False
    is_superseded: bool = False
    """Whether it failed under the policy `superseded_failures`, and a later call of its kind and scope succeeded."""
    is_replaced: bool = False
    """Whether it did not complete, and a later run has taken it up."""
    is_cut: bool = False
    """Whether a fork has left it out."""

    @property
    def id(self) -> OperationId:
        return OperationId(self.run_id, self.path)

    @property
    def path(self) -> str:
        return self.operation.path

    @property
    def keeps_source(self) -> bool:
        """Whether it reuses or continues its source, and so needs that one's files."""
        return self.source is not None and self.source.execution is self.execution

    @property
    def origin(self) -> "Record":
        """The record of the run that paid for it."""
        record = self
        while record.source and record.operation.request.cause is None:
            record = record.source
        return record

    @property
    def usage(self) -> Usage:
        return self.origin.operation.usage

    @property
    def seconds(self) -> float:
        """How long its program had to wait for it when it ran."""
        operation = self.origin.operation
        return (operation.last_event_at - operation.request.at) / 1000

    def family(self) -> Iterator["Record"]:
        """Yield it and all that its outcome stands for: its descendants, and what it reuses or continues."""
        stack = [self]
        while stack:
            yield (record := stack.pop())
            stack += record.children
            if record.source and record.keeps_source:
                stack.append(record.source)

    def executions(self) -> set[Execution]:
        return {each.execution for each in self.family()}


def executions_of(records: Iterable[Record]) -> set[Execution]:
    return {execution for each in records for execution in each.executions()}


class RecordIndex:
    """The records of the earlier runs, oldest first under each key."""

    def __init__(self) -> None:
        self.by_id: dict[OperationId, Record] = {}
        self.by_path: defaultdict[str, list[Record]] = defaultdict(list)
        self.by_dependencies: defaultdict[tuple[Hashable, Node], list[Record]] = defaultdict(list)
        self.by_pool: defaultdict[Hashable, list[Record]] = defaultdict(list)

    def add(self, record: Record) -> None:
        self.by_id[record.id] = record
        self.by_path[record.path].append(record)
        self.by_dependencies[record.keys.scope, record.after.loose].append(record)
        # Another branch's test result or approval says nothing about this one's work.
        if record.keys.pool and record.operation.request.kind in ("agent", "function"):
            self.by_pool[record.keys.pool].append(record)


def is_worth_continuing(agent: Operation) -> bool:
    """Tell whether a retry should continue the agent's session. After a loop or an invalid result, it does not."""
    if not agent.agent.attempts or agent.agent.attempts[-1].error or agent.has_lost_edits:
        return False
    if agent.error is None:
        return True
    attempt = agent.agent.attempts[-1]
    return agent.error.code in _RECOVERABLE and bool(attempt.turns or attempt.spent.tokens)
