"""A run's state, as a fold of its events. Live runs, recovery and every view share it. No I/O and no clock.

The fold updates in place, because a copy for each event would make it quadratic.
It raises ValueError or LookupError for an event that cannot follow from those before it.
"""

from collections import Counter, deque
from pathlib import PurePath
from typing import assert_never

import msgspec
from msgspec.structs import asdict, replace

from piewf_protocol import events
from piewf_protocol.agents import RESULT_TOOL
from piewf_protocol.budget import Accounting, Budget, BudgetSnapshot, Dimension, Usage
from piewf_protocol.errors import Failure
from piewf_protocol.events import BaseCommit, Event, Payload, Rollback, RunConfig, Worktree
from piewf_protocol.governor import Delay, Spending
from piewf_protocol.scope import FrameId, Scope, branches_of
from piewf_protocol.states import ENDED, INACTIVE, RESUMABLE, RUN_TRANSITIONS, OperationStatus, RunStatus
from piewfd.model.operation import Operation, OutcomeEvent
from piewfd.model.progress import AgentProgress, FunctionProgress, Progress, QuestionProgress
from piewfd.system.clock import day_of

_Settling = OutcomeEvent | events.OperationCancelled
_MayStartProcess = events.ShellStarted | events.ToolStarted | events.OperationStarted

_LOGS_KEPT = 20
_SIMULATED_OUTPUT = 1000  # so that a loop which watches its budget ends in a dry run too


class SystemPrompt(msgspec.Struct, frozen=True):
    session_id: str | None
    attempt: int
    turn: int
    text: Payload


class BudgetState(msgspec.Struct):
    """One version of a run's budget, and what has happened under it."""

    limits: Budget
    version: int
    crossings: dict[str, list[Dimension]] = {}
    proposal: events.BudgetProposed | None = None
    stopped: dict[str, list[Dimension]] = {}
    """The agents that it has stopped, by path."""


def token_limit(budget: Budget) -> int | None:
    """Return the hard limit on tokens, or else the soft one."""
    return int(max(budget["tokens"].values())) if "tokens" in budget else None


class RunState(msgspec.Struct):
    """Everything that is known of a run from its log."""

    created: events.RunCreated
    config: RunConfig
    budget: BudgetState
    worktrees: dict[str, Worktree]
    rollbacks: dict[str, Rollback]
    """The rollbacks that are still to be carried out, by worktree."""
    seq: int
    updated_at: int
    state: RunStatus = "queued"
    reason: str | None = None
    moved_seq: int = 0
    """The `seq` of the event that gave it its present `state`."""
    stopping: bool = False
    has_run_commands: bool = False
    """Whether a command, or other work that may run one, has started on this machine."""
    phase: str | None = None
    phases: dict[str, int] = {}
    """The `seq` at which each phase was first entered."""
    value: Payload | None = None
    error: Failure | None = None
    failed_at: str | None = None
    warnings: dict[str, None] = {}
    conclusion: events.RunConcluded | None = None
    retro: Operation | None = None

    base: BaseCommit | None = None
    """Where worktrees start, once that is not the launch's own commit."""
    base_seq: int = 0
    launch_folder_seq: int = 0
    """The `seq` of the last outcome of an operation that worked in the launch folder."""
    answered_seq: int = 0

    acknowledged: set[int] = set()
    """The `seq` of each event that the run's session has been notified of."""
    mentioned: set[int] = set()

    markers: int = 0
    """How many markers, such as logs and phases, the program has emitted."""
    last_logs: deque[str] = msgspec.field(default_factory=lambda: deque(maxlen=_LOGS_KEPT))
    open_scopes: Counter[Scope] = msgspec.field(default_factory=Counter)
    failed_frames: set[FrameId] = set()
    nulls: list[events.Nulled] = []
    stage_starts: dict[Scope, int] = {}
    """The `seq` at which each of a graph's nodes was last entered."""
    operations: dict[str, Operation] = {}
    unsettled: dict[str, Operation] = {}
    settled: list[Operation] = []
    """The top-level operations that have an outcome, in the order in which the program receives them."""
    script_budget: BudgetSnapshot = BudgetSnapshot(None, 0)
    """What the script's `budget` shows after those outcomes."""
    running: set[str] = set()
    waiting: set[str] = set()
    """The operations that only wait for their children, and so do not count as running."""
    counts: dict[str, int] = {}
    transcript_writers: dict[str, str] = {}
    """For each session file that a handle's turns share, the last turn to start in it."""

    questions: dict[str, events.QuestionAsked] = {}
    """The questions that wait for an answer, by name, oldest first."""
    question_names: set[str] = set()
    answered: dict[Scope, int] = {}
    """For each branch, the `seq` of the last answer that a person gave it."""

    system_prompts: list[SystemPrompt] = []
    spent: Accounting = Accounting()
    active_ms: int = 0
    launches: int = 0
    spending: dict[tuple[str, str], Spending] = {}
    """What it has spent, by day and model."""
    delays: list[Delay] = []
    remote_blocks: dict[str, events.RemoteBlocked] = {}
    """What remote operations wait for, by path."""
    launching: set[str] = set()
    """The agents that are on their way to a worker, and are not yet counted among the `launches`."""

    @classmethod
    def of(cls, created: events.RunCreated) -> "RunState":
        budget = BudgetState(created.budget, created.ancestry.budget_version if created.ancestry else 1)
        worktrees = {worktree.name: worktree for worktree in created.borrowed}
        rollbacks = {each.worktree: each for each in (created.ancestry.rollbacks if created.ancestry else [])}
        state = cls(created, created.config, budget, worktrees, rollbacks, created.seq, created.at)
        state.script_budget = BudgetSnapshot(created.token_limit, 0)
        return state

    @property
    def run_id(self) -> str:
        return self.created.run_id

    @property
    def short_id(self) -> str:
        return self.run_id[:8]

    @property
    def is_resumable(self) -> bool:
        """Whether it can be resumed. That includes a run that waits for a provider, which may need another key."""
        return self.state in RESUMABLE or bool(self.delays)

    def usage(self, now: int | None = None) -> Usage:
        """Return its usage, with what a retry carries over, as of `now` or else of the last event."""
        spent, duration = self.spent, self.active_ms + self._active_until(now or self.updated_at)
        own = Usage(spent.tokens, spent.cost, duration, self.launches, spent.cache)
        return self.created.ancestry.usage + own if self.created.ancestry else own

    @property
    def outside_edit_seq(self) -> int:
        """The `seq` of the last answer or launch-folder operation, before which any file may have been changed."""
        return max(self.launch_folder_seq, self.answered_seq)

    def checkout_of(self, worktree: Worktree) -> str:
        """Return the top folder of the user's checkout, which corresponds to this worktree's root."""
        folder = PurePath(self.created.cwd)
        for _ in PurePath(worktree.cwd).relative_to(worktree.root).parts:
            folder = folder.parent
        return str(folder)

    def agent_id(self, agent: Operation) -> str:
        return f"{self.run_id}:{agent.number}"

    def ancestors(self, operation: Operation) -> list[Operation]:
        """List the operations that this one is nested in, its parent first."""
        ancestors = []
        while operation.request.parent:
            operation = self.operations[operation.request.parent]
            ancestors.append(operation)
        return ancestors

    def parent_agent(self, request: events.OperationRequested) -> Operation | None:
        parent = self.operations.get(request.parent or "")
        return parent if parent and parent.is_agent else None

    def landing_of(self, operation: Operation) -> Operation | None:
        """Return the `land` operation that asked for this one, if any did."""
        parent = self.operations.get(operation.request.parent or "")
        return parent if parent and parent.request.kind == "land" else None

    def is_own_command(self, operation: Operation) -> bool:
        """Tell whether an operation is a command of the workflow's, and not a graph's hook or a landing's step."""
        request = operation.request
        return request.kind == "shell" and request.scope[-1].kind != "hook" and not self.landing_of(operation)

    def is_landings_git(self, operation: Operation) -> bool:
        """Tell whether an operation is a landing's own git command. That has a label, and a check has none."""
        return operation.request.kind == "shell" and bool(operation.request.label and self.landing_of(operation))

    def position_before(self, request: events.OperationRequested) -> events.TranscriptPosition | None:
        """Return where in the transcript a handle's turn begins. A turn that failed is left out of the conversation."""
        continued = self._turn_continued_by(request)
        return continued.agent.ended_at if continued else None

    def _turn_continued_by(self, request: events.OperationRequested) -> Operation | None:
        before = self.operations[request.turn.follows] if request.turn and request.turn.follows else None
        return before if before is None or before.value else self.operations.get(before.agent.continues or "")

    @property
    def is_working(self) -> bool:
        """Whether its duration grows, as it does unless the run is paused or only waits for a person or a provider."""
        if self.state == "awaiting_input":  # a timer beside a question only limits that wait
            return any(not self.operations[path].policy.background for path in self.running)
        return self.state in ("running", "pausing") and bool(self.running or not (self.delays or self.remote_blocks))

    def _active_until(self, now: int) -> int:
        return max(0, now - self.updated_at) if self.is_working else 0

    def apply(self, event: Event) -> None:
        # The time before a recovery was spent offline.
        active_ms = 0 if isinstance(event, events.RunRecovered) else self._active_until(event.at - event.slept_ms)
        was = self.state
        match event:
            case events.OperationRequested():
                self._request(event)
            case events.OperationEvent():
                self._apply_to_operation(self.unsettled[event.path], event)
            case events.Marker():
                self._apply_marker(event)
            case events.RunCreated():
                raise ValueError("a run is created once")
            case events.RunMoved():
                self._move(event.state, event.reason)
            case events.RunRecovered():
                self._halt_operations("queued")
                for operation in self.unsettled.values() if event.power_cut else ():
                    operation.note_power_cut()
            case events.RunStopping():
                self.stopping = True
            case events.RunSynced() | events.RunLeftoversEnded():
                pass  # only recovery and a retry's lineage need these
            case events.RunResumed():
                if self.state not in ("running", "awaiting_input"):
                    self._move("running")
                self.config = event.config
                self._requeue_stopped_agents()
            case events.RunConcluded():
                self.conclusion = event
                self._halt_operations("cancelled")
                self.unsettled.clear()
                self.questions.clear()
            case events.RunCompleted():
                self._move("completed")
                self.value = event.value
            case events.RunFailed():
                self._move("failed")
                self.error, self.failed_at = event.error, event.failed_at
                if self.created.subagent or self.created.lands:  # a line of a generated script means nothing
                    self.error = replace(event.error, line=None)
            case events.RunWarned():
                self.warnings[event.message] = None
            case events.RunDelayed():
                self.delays = event.delays
            case events.RunDetached():
                self.config = replace(self.config, launch_mode="background")
            case events.RunAcknowledged():
                (self.mentioned if event.mentioned else self.acknowledged).add(event.news)
                self.seq = event.seq
                return  # this does not count as an update of the run
            case events.BudgetCrossed():
                self.budget.crossings[event.crossing] = event.dimensions
            case events.BudgetProposed():
                self.budget.proposal = event
            case events.BudgetRejected():
                self.budget.proposal = None
            case events.BudgetChanged():
                self._requeue_stopped_agents()
                self.budget = BudgetState(event.budget, self.budget.version + 1)
            case events.WorktreeCreated():
                self._note_checkout(event.worktree)
            case events.WorktreeBaseMoved():
                self.base, self.base_seq = event.base, event.seq
            case events.WorktreeProvided():
                self.worktrees[event.name] = replace(self.worktrees[event.name], provided=True, venv=event.venv)
            case events.WorktreeSaved():
                self.worktrees[event.name] = replace(self.worktrees[event.name], saved=event.saved)
            case events.WorktreeSetUp():
                self.worktrees[event.name] = replace(self.worktrees[event.name], ready=True)
            case events.WorktreeCommitted() | events.WorktreeRolledBack():
                if (worktree := self.worktrees[event.name]).checked:
                    worktree = replace(worktree, checked=replace(worktree.checked, is_stale=True))
                if isinstance(event, events.WorktreeRolledBack):
                    start = self.rollbacks.pop(event.name).start
                else:
                    start = event.start
                    self._credit_commit(event)
                worktree = replace(worktree, upstream=start.upstream) if start else worktree
                self.worktrees[event.name] = replace(worktree, tip=event.commit, saved=None, pending=event.pending)
            case events.WorktreeRestarted():
                self.worktrees[event.name] = replace(self.worktrees[event.name], upstream=[], **asdict(event.start))
            case _ if isinstance(event, events.Shared):
                self._note_shared(event)
                if self.state in INACTIVE:
                    self.seq = event.seq
                    return  # nor does this, which another run or a person has done
            case events.RollbackPlanned():
                self.rollbacks[event.rollback.worktree] = event.rollback
            case events.ArtifactsKept():
                if event.path:
                    self.operations[event.path].artifacts |= event.files
            case _:
                assert_never(event)
        self.seq, self.updated_at = event.seq, event.at
        self.active_ms += active_ms
        if self.state != was:
            self.moved_seq = event.seq

    def _note_shared(self, event: events.Shared) -> None:
        worktree = self.worktrees[event.name]
        match event:
            case events.WorktreeLanded(landed=landed):
                checked = None if worktree.tip in landed.tips else worktree.checked
                worktree = replace(worktree, landings=[*worktree.landings, landed], checked=checked)
            case events.WorktreeCheckFailed():
                worktree = replace(worktree, checked=event.check)
            case _:
                worktree = replace(worktree, dropped=isinstance(event, events.WorktreeDropped))
        self.worktrees[event.name] = worktree

    def _note_checkout(self, worktree: Worktree) -> None:
        if (
            (before := self.worktrees.get(worktree.name)) and before.checked_out and not before.dropped
        ):  # the folder is gone
            for operation in self.unsettled.values():
                operation.has_lost_edits |= operation.worktree == worktree.name and operation.may_have_edits
        self.worktrees[worktree.name] = worktree

    def _credit_commit(self, commit: events.WorktreeCommitted) -> None:
        for share in commit.shares or [events.Share([[commit.path]] if commit.path else [])]:
            for path in dict.fromkeys(path for group in share.authors for path in group):
                self.operations[path].changes.append(share.changes or commit.changes)

    def _apply_marker(self, event: events.Marker) -> None:
        emitter = self.operations[event.emitter].function if event.emitter else self
        emitter.markers += 1
        match event:
            case events.Logged():
                self.last_logs.append(event.message)
            case events.Nulled():
                self.nulls.append(event)
            case events.ScopeEntered():
                self.open_scopes[event.scope] += 1
            case events.ScopeLeft():
                self.open_scopes[event.scope] -= 1
                if event.failed:
                    self.failed_frames.add((event.emitter, event.frame))
            case events.StageStarted():
                self.stage_starts[event.scope] = event.seq
            case events.PhaseEntered():
                self.phase = event.name
                self.phases.setdefault(event.name, event.seq)

    def _move(self, state: RunStatus, reason: str | None = None) -> None:
        if state not in RUN_TRANSITIONS[self.state]:
            raise ValueError(f"a run cannot go from {self.state} to {state}")
        self.state, self.reason = state, reason
        if state == "interrupted":
            self._halt_operations("queued")
        if state in ENDED:
            self._halt_operations("cancelled")
            self.questions.clear()
            self.budget.proposal = None

    def _halt_operations(self, state: OperationStatus) -> None:
        for operation in self.unsettled.values():
            operation.move(state)
        self.running.clear()
        self.waiting.clear()
        self.delays = []
        self.remote_blocks.clear()
        self.budget.stopped.clear()

    def _requeue_stopped_agents(self) -> None:
        for path in self.budget.stopped:
            self.unsettled[path].move("queued")
        self.budget.stopped.clear()

    def _request(self, event: events.OperationRequested) -> None:
        number = self.counts[event.kind] = self.counts.get(event.kind, 0) + 1
        operation = self.operations[event.path] = self.unsettled[event.path] = Operation(event, number, event.at)
        operation.progress, operation.budget_before = self._first_progress(event), self.script_budget
        if self.conclusion:  # the program has ended, so this can only be the retro
            self.retro = operation
        if event.parent:
            parent = self.unsettled[event.parent]
            parent.children.append(operation)
            parent.open_children += 1
            self._classify(parent)

    def _first_progress(self, request: events.OperationRequested) -> Progress | None:
        """Return the initial progress of the kinds that need some before their first event."""
        match request.kind:
            case "agent":
                if (turn := self._turn_continued_by(request)) is None:
                    return AgentProgress()
                worktrees = turn.agent.earlier_worktrees.union([turn.worktree] if turn.worktree else [])
                return AgentProgress(turn.agent.ended_at, turn.path, worktrees)
            case "checkpoint" | "ask":
                return QuestionProgress(self._name_question(request.label or ""))
            case "function" | "land":
                key = f"{request.path.rpartition('function:')[0]} {request.title}"
                self.counts[key] = self.counts.get(key, 0) + 1
                return FunctionProgress(occurrence=self.counts[key])
        return None

    def _classify(self, operation: Operation) -> None:
        path, waits = operation.path, operation.only_waits
        (self.waiting.add if waits else self.waiting.discard)(path)
        (self.running.add if operation.state == "running" and not waits else self.running.discard)(path)

    def _settle(self, operation: Operation, seq: int) -> None:
        del self.unsettled[operation.path]
        self.budget.stopped.pop(operation.path, None)
        parent = self.operations.get(operation.request.parent or "")
        if operation.outcome:
            (parent.settled_children if parent else self.settled).append(operation)
            operation.budget = added = self._budget_from(operation)
            if not parent:
                self.script_budget = BudgetSnapshot(added.total, self.script_budget.spent + added.spent)
        if parent:
            parent.note_end_of(operation)
            self._classify(parent)
        if self.questions.pop(operation.question_name or "", None) and operation.outcome:
            self.answered[branches_of(operation.request.scope)[-1]] = self.answered_seq = seq
        if operation.starts and operation.works_in_launch_folder:
            self.launch_folder_seq = seq

    def _budget_from(self, operation: Operation) -> BudgetSnapshot:
        if inherited := operation.inherited:
            return BudgetSnapshot(inherited.token_limit, inherited.output_tokens)
        limit = token_limit(self.budget.limits)
        if operation.request.kind not in ("agent", "function", "land"):
            return BudgetSnapshot(limit, 0)
        is_simulated = self.created.dry_run and operation.is_agent
        own = _SIMULATED_OUTPUT if is_simulated else sum(attempt.spent.output for attempt in operation.agent.attempts)
        return BudgetSnapshot(limit, own + sum(each.budget.spent for each in operation.children))

    def _name_question(self, wanted: str) -> str:
        name, key = wanted, f"question {wanted}"
        while name in self.question_names:
            self.counts[key] = self.counts.get(key, 1) + 1
            name = f"{wanted}#{self.counts[key]}"
        self.question_names.add(name)
        return name

    def _apply_to_operation(self, operation: Operation, event: events.OperationEvent) -> None:
        attempts = len(operation.agent.attempts)
        operation.apply(event)
        self._classify(operation)
        if operation.remote:
            self._track_remote(operation, event)
        worktree = self.worktrees.get(operation.worktree or "")
        if worktree and worktree.checked and isinstance(event, events.ShellStarted) and self.is_own_command(operation):
            self.worktrees[worktree.name] = replace(worktree, checked=None)
        match event:
            case _ if isinstance(event, _Settling):
                self._settle(operation, event.seq)
            case events.AgentStarted():
                self.launches += len(operation.agent.attempts) - attempts
                if operation.request.turn:
                    self.transcript_writers[event.transcript] = event.path
            case events.AgentPrompted():
                attempt = operation.agent.attempts[-1]
                self.system_prompts.append(
                    SystemPrompt(attempt.session_id, attempts, attempt.turns + 1, event.system_prompt)
                )
            case events.AgentSpent():
                self._spend(operation, event)
            case _ if isinstance(event, _MayStartProcess) and not (operation.remote or self.created.dry_run):
                self.has_run_commands |= not (isinstance(event, events.ToolStarted) and event.name == RESULT_TOOL)
            case events.AgentPaused():
                self.budget.stopped[event.path] = event.dimensions
            case events.QuestionAsked():
                self.questions[event.name] = event

    def _track_remote(self, operation: Operation, event: events.OperationEvent) -> None:
        path, is_active = operation.path, operation.is_remote and operation.state != "cancelled"
        if isinstance(event, events.RemoteBlocked) and event.cause:
            self.remote_blocks[path] = event
        elif isinstance(event, events.RemoteBlocked | events.RemoteTaken) or not is_active:
            self.remote_blocks.pop(path, None)
        is_launching = is_active and operation.is_agent and not operation.agent.attempts
        (self.launching.add if is_launching else self.launching.discard)(path)

    def _spend(self, agent: Operation, event: events.AgentSpent) -> None:
        self.spent += event.spent
        model = agent.model_name
        key, unpriced = (day_of(event.at), model), 0 if event.spent.cost else event.spent.tokens
        before = self.spending.get(key) or Spending(model, Accounting())
        self.spending[key] = Spending(model, before.spent + event.spent, before.unpriced_tokens + unpriced)
