"""One operation's state: what every kind has, and the progress of its own kind."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from piewf_protocol import events
from piewf_protocol.budget import Accounting, BudgetSnapshot, Usage
from piewf_protocol.errors import Failure
from piewf_protocol.events import CallPolicy, OperationEffects, Payload
from piewf_protocol.scope import INTERNAL_KINDS, OperationKind, landing_title, setup_title, worktree_of
from piewf_protocol.states import OPERATION_TRANSITIONS, OperationStatus
from piewf_protocol.terminal import Attachment
from piewfd.model.progress import (
    AgentProgress,
    CommandProgress,
    FunctionProgress,
    Progress,
    QuestionProgress,
    RemoteAttempt,
    TimerProgress,
)
from piewfd.model.repeats import Repeat

OutcomeEvent = events.OperationCompleted | events.OperationReused | events.OperationFailed
_Inheritable = events.OperationReused | events.OperationFailed
_Folding = AgentProgress | CommandProgress | FunctionProgress

STALLED_MS = 10 * 60 * 1000

_Start = (
    events.OperationStarted
    | events.AgentStarted
    | events.FunctionStarted
    | events.ShellStarted
    | events.ToolCalled
    | events.WaitStarted
)
_STATUS_AFTER: dict[type[events.OperationEvent], OperationStatus] = {
    **dict.fromkeys(get_args(_Start), "running"),
    events.AgentContinued: "running",
    events.RemoteTaken: "running",
    events.AgentDeferred: "queued",
    events.RemoteReturned: "queued",
    events.AgentWaiting: "waiting_for_child",
    events.AgentRetrying: "retrying",
    events.AgentPaused: "paused",
    events.OperationCompleted: "completed",
    events.OperationReused: "completed",
    events.OperationFailed: "failed",
    events.OperationCancelled: "cancelled",
}
_NO_AGENT, _NO_COMMAND, _NO_FUNCTION = AgentProgress(), CommandProgress(), FunctionProgress()


class Holdup(NamedTuple):
    """A piece of a run's work whose process, which it shares with other work, does not answer."""

    is_culprit: bool
    cause: str | None
    """What blocks the process, in words, once that has gone on long enough to be worth telling."""
    seconds: float
    culprit_run: str | None


class Operation(Struct):
    """An operation of a run, from its request to its outcome, as a fold of its events."""

    request: events.OperationRequested
    number: int
    """Counts the run's operations of this kind from 1."""
    last_event_at: int
    progress: Progress | None = None
    state: OperationStatus = "queued"
    starts: int = 0
    started_at: int | None = None
    power_cuts: int = 0
    outcome: OutcomeEvent | None = None
    remote: RemoteAttempt | None = None
    """Its latest dispatch to remote workers."""
    changes: list[Payload] = []
    """Its share of each commit that records its edits."""
    has_lost_edits: bool = False
    """Whether its worktree was removed with edits of its own that no commit had."""
    artifacts: dict[str, Payload] = {}

    children: list["Operation"] = []
    """The operations that it has asked for."""
    settled_children: list["Operation"] = []
    """The children that have an outcome, in the order in which it came."""
    open_children: int = 0
    budget_before: BudgetSnapshot = BudgetSnapshot(None, 0)
    """What the script's `budget` showed when it made this call."""
    budget: BudgetSnapshot = BudgetSnapshot(None, 0)
    """What its outcome adds to that: its own tokens and its children's, in whichever run they were paid for."""

    # Progress by kind. Other kinds get an empty one, so that code can sum over all operations. Only the fold writes.

    @property
    def agent(self) -> AgentProgress:
        return self.progress if type(self.progress) is AgentProgress else _NO_AGENT

    @property
    def command(self) -> CommandProgress:
        return self.progress if type(self.progress) is CommandProgress else _NO_COMMAND

    @property
    def function(self) -> FunctionProgress:
        return self.progress if type(self.progress) is FunctionProgress else _NO_FUNCTION

    @property
    def question_name(self) -> str | None:
        return self.progress.name if type(self.progress) is QuestionProgress else None

    @property
    def wait_until(self) -> int | None:
        return self.progress.until if type(self.progress) is TimerProgress else None

    # The request

    @property
    def path(self) -> str:
        return self.request.path

    @property
    def policy(self) -> CallPolicy:
        return self.request.policy

    @property
    def worktree(self) -> str | None:
        return worktree_of(self.request.scope)

    @property
    def handle(self) -> str | None:
        """The name of the handle that it is a turn of."""
        return self.request.turn.handle if self.request.turn else None

    @property
    def structural_path(self) -> list[str]:
        """The names of its enclosing scopes, without worktrees."""
        return [frame.name for frame in self.request.scope if frame.kind != "worktree"]

    @property
    def is_agent(self) -> bool:
        return type(self.progress) is AgentProgress

    @property
    def is_internal(self) -> bool:
        """Whether it only serves other work, as a commit does."""
        return self.request.kind in INTERNAL_KINDS

    @property
    def is_passive(self) -> bool:
        """Whether it only waits, for a person or for the clock."""
        return type(self.progress) is QuestionProgress or self.request.kind == "wait"

    @property
    def is_work(self) -> bool:
        """Whether it acts on files itself, as an agent, a command and any kind that is not known here may."""
        return not (self.is_passive or self.is_internal or type(self.progress) is FunctionProgress)

    @property
    def works_in_launch_folder(self) -> bool:
        """Whether it may edit the user's own files. A function may even in a worktree, since nothing confines it."""
        if type(self.progress) is FunctionProgress:
            return True
        return self.is_work and not self.remote and self.worktree is None

    @property
    def may_have_edits(self) -> bool:
        """Whether it has run a command or a tool that can write, on this machine."""
        return self.is_work and not self.remote and (self.agent.has_edits if self.is_agent else self.starts > 0)

    def descendants(self) -> Iterator["Operation"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    # How people see it

    @property
    def model(self) -> str | None:
        """An agent's current model, as `provider/id:thinking`."""
        agent = self.agent
        chosen = (agent.attempts[-1].set_up if agent.attempts else None) or agent.failover or agent.prepared
        return f"{chosen.model}:{chosen.thinking}" if chosen else None

    @property
    def model_name(self) -> str:
        return (self.model or "").rpartition(":")[0]

    @property
    def role(self) -> str | None:
        return self.agent.prepared.role if self.agent.prepared else None

    @property
    def label(self) -> str | None:
        """The call's label, or else the one that a preparation hook gave."""
        return self.request.label or (self.agent.prepared.label if self.agent.prepared else None)

    @property
    def display_label(self) -> str | None:
        """Its label, or else its model's ID. Unlike the title, it never quotes the prompt."""
        return self.label or (self.agent.prepared.model.partition("/")[2] if self.agent.prepared else None)

    @property
    def title(self) -> str:
        return setup_title(self.request.title) if self.is_setup else self.request.title

    @property
    def caption(self) -> str:
        """A title that tells it from similar operations, by a hook's label, a question's name or a number."""
        title = self.label if self.label and self.label not in (self.request.label, self.role) else self.title
        title = landing_title(title) if self.request.kind == "land" else title
        occurrence = self.function.occurrence
        return self.question_name or title + (f" #{occurrence}" if occurrence > 1 else "")

    @property
    def names(self) -> list[str]:
        """The names by which a person can select it, as with `--rerun`."""
        request = self.request
        scopes = [frame.name for frame in request.scope if frame.kind in ("node", "array")]
        return list(filter(None, (self.label, request.title, self.handle, *scopes)))

    @property
    def is_setup(self) -> bool:
        """Whether it opens a worktree, and has started the `worktreeSetup` command for that."""
        return self.is_internal and type(self.progress) is CommandProgress

    @property
    def is_shown(self) -> bool:
        return self.is_setup or not self.is_internal

    @property
    def shown_kind(self) -> OperationKind:
        """Its kind, except that a worktree's set-up is shown as a command."""
        return "shell" if self.is_setup else self.request.kind

    @property
    def attached(self) -> Attachment | None:
        """How a terminal holds it now. An agent that is not running is in no terminal."""
        return self.agent.attachment if self.state in ("running", "waiting_for_child") else None

    def is_stalled(self, now: int) -> bool:
        """Tell whether it is an agent that has long been silent, with no person in control of it."""
        is_working = self.is_agent and self.state == "running" and self.agent.attachment != "held"
        return is_working and now - self.last_event_at > STALLED_MS

    @property
    def loop(self) -> Repeat | None:
        """The failing call that it keeps repeating, if it is an agent at work."""
        attempts = self.agent.attempts
        return attempts[-1].repeats.loop if attempts and self.state == "running" else None

    @property
    def steering_refusal(self) -> str | None:
        """Why it would never read a message that is sent now, as in "has completed"."""
        if self.outcome or self.state == "cancelled":
            return "was cancelled" if self.state == "cancelled" else f"has {self.state}"
        return "has given its result" if self.agent.has_answered else None

    # Its outcome and cost

    @property
    def is_remote(self) -> bool:
        """Whether a remote worker may be running it now, whatever the daemon is doing."""
        return bool(self.remote and self.remote.is_open and not self.outcome)

    @property
    def only_waits(self) -> bool:
        """Whether it can do nothing until one of its children ends."""
        if not self.open_children:
            return False
        is_function = type(self.progress) is FunctionProgress
        return self.state == ("running" if is_function else "waiting_for_child")

    @property
    def value(self) -> Payload | None:
        return None if self.outcome is None or isinstance(self.outcome, events.OperationFailed) else self.outcome.value

    @property
    def error(self) -> Failure | None:
        return self.outcome.error if type(self.outcome) is events.OperationFailed else None

    @property
    def command_result(self) -> Payload | None:
        """`{exitCode, stdout, stderr}` of a command that has exited."""
        if self.is_setup:
            return self.command.exited.result if self.command.exited else None
        return self.value

    @property
    def exit_code(self) -> int | None:
        """A command's exit code, or None after a signal. It is 0 for all other operations."""
        ending = self.outcome if type(self.outcome) is events.OperationReused else self.command.exited
        return ending.exit_code if ending else 0

    @property
    def reused_from(self) -> str | None:
        return self.outcome.source if type(self.outcome) is events.OperationReused else None

    @property
    def inherited(self) -> OperationEffects | None:
        """The effects that came with its outcome, if that is an earlier run's."""
        outcome = self.outcome
        return outcome.effects if isinstance(outcome, _Inheritable) else None

    @property
    def effects(self) -> OperationEffects:
        """What it has left besides its value, in this run or in the one that paid for it."""
        return self.inherited or OperationEffects(
            self.model_name or None,
            self.command.ran_ms,
            sorted(self.agent.written),
            self.changes,
            self.artifacts,
            self.budget.spent,
            self.budget.total,
        )

    @property
    def spent(self) -> Accounting:
        return sum((attempt.spent for attempt in self.agent.attempts), Accounting())

    @property
    def usage(self) -> Usage:
        spent, duration = self.spent, self.last_event_at - (self.started_at or self.last_event_at)
        return Usage(spent.tokens, spent.cost, duration, len(self.agent.attempts), spent.cache)

    # The fold

    def apply(self, event: events.OperationEvent) -> None:
        if status := _STATUS_AFTER.get(type(event)):
            self.move(status)
        if status == "running":
            self.started_at = self.started_at or event.at
            if isinstance(event, _Start):
                self.starts += 1
                self.has_lost_edits &= self.is_agent  # any other kind starts from its beginning
        match event:
            case events.OperationCompleted() | events.OperationReused() | events.OperationFailed():
                self.outcome = event
            case events.ReuseRefused():
                self.request = replace(self.request, cause=event.cause)
            case events.RemoteDispatched():
                last = self.remote
                self.remote = RemoteAttempt(event, last.number + 1, last.losses) if last else RemoteAttempt(event, 1, 0)
            case _ if isinstance(self.progress, _Folding):
                self.progress.apply(event)
            case events.ShellStarted() | events.ShellAborted():
                self.progress = CommandProgress()
                self.progress.apply(event)
            case events.WaitStarted():
                self.progress = TimerProgress(event.until)
        if self.remote:
            self.remote.apply(event)
        if not isinstance(event, events.AgentSteered):  # that is no sign of life from the agent
            self.last_event_at = event.at

    def move(self, state: OperationStatus) -> None:
        """Change its status. Raises ValueError for a change that is not allowed."""
        if state != self.state and state not in OPERATION_TRANSITIONS[self.state]:
            raise ValueError(f"{self.path} cannot go from {self.state} to {state}")
        self.state = state
        if type(self.progress) is AgentProgress:
            self.progress.tools_running.clear()
            self.progress.waits_for_cache = False
            if state != "waiting_for_child":
                self.progress.awaited.clear()

    def note_power_cut(self) -> None:
        """Count a power cut, and forget an agent's result, and a command's exit unless its files were committed."""
        if self.starts:
            self.power_cuts += 1
        if type(self.progress) is CommandProgress and not self.changes and not self.remote:
            self.progress.exited = None
        elif type(self.progress) is AgentProgress:
            self.progress.has_answered = False

    def note_end_of(self, child: "Operation") -> None:
        """Count a child as ended, and queue an agent again if it was waiting only for that one."""
        self.open_children -= 1
        if type(self.progress) is AgentProgress:
            self.progress.awaited.discard(child.path)
            if self.state == "waiting_for_child" and not self.progress.awaited:
                self.move("queued")
