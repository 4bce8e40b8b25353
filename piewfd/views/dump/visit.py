"""One visit to one node: a graph's stage, or a script's operation, `parallel` or `pipeline`."""

from dataclasses import dataclass, field
from pathlib import PurePath

from piewf_protocol.events import Payload, StageFinished, StageStarted
from piewf_protocol.usage import Accounting
from piewfd.model.operation import Operation
from piewfd.views.dump import shapes
from piewfd.views.dump.values import Values


@dataclass
class Visit:
    node: str
    label: str
    folder: str
    began_at: int
    stage: StageStarted | None = None
    main: Operation | None = None
    """The agent or the command that it is for. Of several tries, the last."""
    work: list[Operation] = field(default_factory=list)
    """All whose spending and edits count as its own."""
    retries: int = 0
    ending: StageFinished | None = None
    """A script's node ends in the terms of a stage too."""
    branches: list[shapes.BranchResult] | None = None

    @property
    def duration_ms(self) -> int:
        return self.ending.at - self.began_at if self.ending else 0

    @property
    def spent(self) -> Accounting | None:
        """None if it had no agent."""
        agents = [each.spent for each in self.work if each.request.kind == "agent"]
        return sum(agents, Accounting()) if agents else None

    @property
    def model(self) -> tuple[str | None, str | None]:
        """The provider, and the model's ID there."""
        if self.stage and self.stage.mode == "cli":
            return self.stage.provider, self.stage.model
        if self.main is None or (model := self.main.effects.model) is None:
            return None, None
        provider, _, name = model.partition("/")
        return (provider, name) if name else (None, model)  # a dry run may know it only as it was written

    @property
    def changes(self) -> list[Payload]:
        return [change for each in self.work for change in each.effects.changes]

    def files_touched(self, values: Values, cwd: str) -> list[str]:
        """Git knows of all edits in a worktree. Elsewhere only those of Pi's `write` and `edit` are known."""
        committed = {name for change in self.changes for name in values.json(change)["files"]}
        written = (PurePath(name) for each in self.work if not each.worktree for name in each.effects.written)
        return sorted(
            committed | {str(path.relative_to(cwd) if path.is_relative_to(cwd) else path) for path in written}
        )

    def outcome(self, values: Values, cwd: str) -> shapes.Outcome:
        assert self.ending
        ending, failure = self.ending, self.ending.failure
        return shapes.Outcome(
            status=shapes.STATUSES[ending.status],
            duration_ms=self.duration_ms,
            preferred_label=ending.preferred_label,
            suggested_next_ids=ending.suggested_next_ids,
            context_updates=values.quoted(ending.updates),
            jump_to_node=ending.jump_to_node,
            notes=self.notes,
            failure=shapes.Failure(failure.message, failure.failure_class, failure.signature) if failure else None,
            usage=self._usage(),
            files_touched=self.files_touched(values, cwd),
        )

    @property
    def notes(self) -> str | None:
        source = self.main.reused_from if self.main else None
        notes = [self.ending.notes if self.ending else None, source and f"reused from the run {source}"]
        return "; ".join(filter(None, notes)) or None

    @property
    def failure_reason(self) -> str | None:
        return self.ending.failure.message if self.ending and self.ending.failure else None

    def _usage(self) -> shapes.Usage | None:
        if (spent := self.spent) is None:
            return None
        tokens = spent.input, spent.output, spent.cache_read, spent.cache_write, spent.reasoning
        return shapes.Usage(self.model[1], *tokens, spent.cost)
