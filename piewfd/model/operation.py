"""One operation's part of a run's state."""

from collections.abc import Iterator

import msgspec

from piewf_protocol import events
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import Failure
from piewf_protocol.events import OperationEffects, Payload
from piewf_protocol.scope import INTERNAL_KINDS, OperationKind, is_of_graph, setup_title, worktree_of
from piewf_protocol.states import OPERATION_MOVES, OperationStatus
from piewf_protocol.terminal import Attachment
from piewf_protocol.transport import LOCAL, SessionReference
from piewf_protocol.usage import Accounting, Usage

OutcomeEvent = events.OperationCompleted | events.OperationReused | events.OperationFailed

STALLED_MS = 10 * 60 * 1000
READ_ONLY_TOOLS = frozenset({"read", "grep", "find", "ls"})


class Attempt(msgspec.Struct):
    """One Pi session of an agent."""

    transcript: str
    set_up: events.AgentSetUp | None = None
    session: SessionReference | None = None
    spent: Accounting = Accounting()
    section: str | None = None
    turns: int = 0
    error: Failure | None = None
    forgotten: Accounting = Accounting()
    saved: int | None = None
    """How much of the transcript is on disk together with its files."""

    @property
    def in_session(self) -> Accounting:
        """The part of `spent` that the session itself still knows of."""
        return self.spent - self.forgotten

    @property
    def transport(self) -> str:
        return self.set_up.transport if self.set_up else LOCAL

    @property
    def session_id(self) -> str | None:
        return self.session.session_id if self.session else None


class RemoteAttempt(msgspec.Struct):
    """One dispatch to a queue of remote workers."""

    dispatch: events.RemoteDispatched
    number: int
    losses: int
    """The workers that have died under its operation since that last got anywhere."""
    is_open: bool = True
    worker: str | None = None
    relayed: int = 0
    """How many of the worker's events are in the log."""


class Operation(msgspec.Struct):
    request: events.OperationRequested
    number: int
    """Counts the run's operations of this kind from 1."""
    last_event_at: int
    state: OperationStatus = "queued"
    starts: int = 0
    started_at: int | None = None
    outcome: OutcomeEvent | None = None
    exited: events.ShellExited | None = None
    cut: Payload | None = None
    """What a command had printed when it was cut off."""
    timed_out: bool = False
    keep_alive: bool = False
    setup_command: str | None = None
    ran_ms: int = 0
    prepared: events.AgentPrepared | None = None
    failover: events.AgentFailedOver | None = None
    replied_at: int = 0
    cuts: int = 0
    """The replies in a row that an error has cut off."""
    system_prompt: Payload | None = None
    attempts: list[Attempt] = []
    tools_running: dict[str, str] = {}
    last_file: str | None = None
    """The last that an agent wrote or edited."""
    writing: dict[str, str] = {}
    """The files that it is about to change, by tool call."""
    written: set[str] = set()
    has_unsaved_edits: bool = False
    """Whether an agent has used a tool that can write since its last saved turn."""
    power_cuts: int = 0
    steering: list[str] = []
    attachment: Attachment | None = None
    """It outlasts a daemon, so that the next one waits for the terminal."""
    until: int | None = None
    """When a wait is over."""
    commits: int = 0
    changes: list[Payload] = []
    artifacts: dict[str, Payload] = {}
    name: str | None = None
    """What a question is answered by."""
    after: events.TranscriptPosition | None = None
    """Where a handle's turn takes up its conversation."""
    position: events.TranscriptPosition | None = None
    trip: RemoteAttempt | None = None
    """The latest."""

    children: list["Operation"] = []
    """The operations that it has asked for."""
    settled_children: list["Operation"] = []
    """Those that have an outcome, in the order in which it came."""
    open_children: int = 0
    awaited: set[str] = set()
    """The children that an agent is waiting for."""
    markers: int = 0
    """How many things a function has said that are not calls."""
    occurrence: int = 1
    """Counts the calls of one function from one scope."""
    script: events.SavedScript | None = None
    reading_before: BudgetSnapshot = BudgetSnapshot(None, 0)
    """What the program's `budget` read when it asked for this."""
    reading: BudgetSnapshot = BudgetSnapshot(None, 0)
    """From its outcome. The tokens are its own and its children's, in whichever run they were paid for."""

    @property
    def path(self) -> str:
        return self.request.path

    @property
    def worktree(self) -> str | None:
        return worktree_of(self.request.scope)

    @property
    def structural_path(self) -> list[str]:
        return [frame.name for frame in self.request.scope if frame.kind != "worktree"]

    @property
    def model(self) -> str | None:
        chosen = (self.attempts[-1].set_up if self.attempts else None) or self.failover or self.prepared
        return f"{chosen.model}:{chosen.thinking}" if chosen else None

    @property
    def model_name(self) -> str:
        return (self.model or "").rpartition(":")[0]

    @property
    def role(self) -> str | None:
        return self.prepared.role if self.prepared else None

    @property
    def label(self) -> str | None:
        """The call's, or else a preparation hook's."""
        return self.request.label or (self.prepared.label if self.prepared else None)

    @property
    def display_label(self) -> str | None:
        """Unlike the title, it never quotes the prompt."""
        return self.label or (self.prepared.model.partition("/")[2] if self.prepared else None)

    @property
    def title(self) -> str:
        return setup_title(self.request.title) if self.is_setup else self.request.title

    @property
    def caption(self) -> str:
        """Its title, told apart from those of its like."""
        title = self.label if self.label and self.label not in (self.request.label, self.role) else self.title
        return self.name or title + (f" #{self.occurrence}" if self.occurrence > 1 else "")

    @property
    def is_remote(self) -> bool:
        """Whether a remote worker may be at it, whatever the daemon is doing."""
        return bool(self.trip and self.trip.is_open and not self.outcome)

    @property
    def is_internal(self) -> bool:
        return self.request.kind in INTERNAL_KINDS

    @property
    def is_setup(self) -> bool:
        """Whether it opens a worktree, and has started the `worktreeSetup` command for that."""
        return self.request.kind == "worktree" and self.starts > 0

    @property
    def is_shown(self) -> bool:
        return self.is_setup or not self.is_internal

    @property
    def shown_kind(self) -> OperationKind:
        """People see a worktree's set-up as a command."""
        return "shell" if self.is_setup else self.request.kind

    @property
    def command_result(self) -> Payload | None:
        """`{exitCode, stdout, stderr}` of a command that has exited."""
        if self.is_setup:
            return self.exited.result if self.exited else None
        return self.value

    @property
    def works_in_launch_folder(self) -> bool:
        """A function's body is not confined to its worktree."""
        kind = self.request.kind
        return kind == "function" or (kind in ("agent", "shell", "tool") and not self.trip and self.worktree is None)

    @property
    def is_timer(self) -> bool:
        """Whether it is a script's `setTimeout`, which may well be one that nothing waits for."""
        return self.request.kind == "wait" and not is_of_graph(self.request.scope)

    @property
    def value(self) -> Payload | None:
        return None if self.outcome is None or isinstance(self.outcome, events.OperationFailed) else self.outcome.value

    @property
    def error(self) -> Failure | None:
        return self.outcome.error if isinstance(self.outcome, events.OperationFailed) else None

    @property
    def reused_from(self) -> str | None:
        return self.outcome.source if isinstance(self.outcome, events.OperationReused) else None

    @property
    def exit_code(self) -> int | None:
        """0 for anything but a command that exited otherwise."""
        ending = self.outcome if isinstance(self.outcome, events.OperationReused) else self.exited
        return ending.exit_code if ending else 0

    @property
    def inherited(self) -> OperationEffects | None:
        """If its outcome is an earlier run's."""
        return (
            self.outcome.effects if isinstance(self.outcome, events.OperationReused | events.OperationFailed) else None
        )

    @property
    def effects(self) -> OperationEffects:
        if self.inherited:
            return self.inherited
        model = self.model and self.model.rpartition(":")[0]
        return OperationEffects(
            model,
            self.ran_ms,
            sorted(self.written),
            self.changes,
            self.artifacts,
            self.reading.spent,
            self.reading.total,
        )

    @property
    def spent(self) -> Accounting:
        return sum((attempt.spent for attempt in self.attempts), Accounting())

    @property
    def usage(self) -> Usage:
        spent, duration = self.spent, self.last_event_at - (self.started_at or self.last_event_at)
        return Usage(spent.tokens, spent.cost, duration, len(self.attempts))

    @property
    def only_waits(self) -> bool:
        """Whether it does nothing until one of its children has."""
        is_function = self.request.kind == "function"
        return self.open_children > 0 and self.state == ("running" if is_function else "waiting_for_child")

    @property
    def attached(self) -> Attachment | None:
        """As people see it: an agent that is not going is in no terminal."""
        return self.attachment if self.state in ("running", "waiting_for_child") else None

    def is_stalled(self, now: int) -> bool:
        """Only an agent stalls, and not while a person holds it."""
        is_working = self.request.kind == "agent" and self.state == "running" and self.attachment != "held"
        return is_working and now - self.last_event_at > STALLED_MS

    def descendants(self) -> Iterator["Operation"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    @property
    def names(self) -> list[str]:
        request = self.request
        nodes = [frame.name for frame in request.scope if frame.kind in ("node", "array")]
        return list(filter(None, (self.label, request.title, request.turn.handle if request.turn else None, *nodes)))

    def move(self, state: OperationStatus) -> None:
        if state != self.state and state not in OPERATION_MOVES[self.state]:
            raise ValueError(f"{self.path} cannot go from {self.state} to {state}")
        self.state = state
        self.tools_running.clear()
        if state != "waiting_for_child":
            self.awaited.clear()

    def note_power_cut(self) -> None:
        """A command's result no longer counts unless its files were committed."""
        self.power_cuts += bool(self.starts)
        if not self.commits and not self.trip:
            self.exited = None

    def note_end_of(self, child: "Operation") -> None:
        self.open_children -= 1
        self.awaited.discard(child.path)
        if self.state == "waiting_for_child" and not self.awaited:
            self.move("queued")

    def apply(self, event: events.OperationEvent) -> None:
        if self.trip or isinstance(event, events.RemoteDispatched):
            self._travel(event)
        match event:
            case events.OperationCompleted() | events.OperationReused() | events.OperationFailed():
                self.move("failed" if isinstance(event, events.OperationFailed) else "completed")
                self.outcome = event
            case events.ShellStarted():
                self._start(event)
                self.exited, self.timed_out, self.keep_alive = None, False, event.keep_alive
                self.setup_command = event.command
            case events.ShellExited():
                self.exited, self.ran_ms = event, event.ran_ms or event.at - self.last_event_at
            case events.ShellCut():
                self.cut, self.ran_ms = event.output, event.at - self.last_event_at
                self.timed_out = event.reason == "timeout"
            case events.OperationCancelled():
                self.move("cancelled")
            case events.ToolCalled():
                self._start(event)
            case events.FunctionStarted():
                self._start(event)
                self.script = event.script or self.script
            case events.WaitStarted():
                self._start(event)
                self.until = event.until
            case events.AgentPrompted():
                self.system_prompt = event.system_prompt
            case events.AgentPrepared():
                self.prepared = event
            case events.AgentCarried():
                self.attempts.append(Attempt(event.transcript, spent=event.spent, section=event.section))
            case events.AgentStarted():
                self._start(event)
                if event.attempt > len(self.attempts):
                    self.attempts.append(Attempt(event.transcript, section=event.section, saved=event.saved))
            case events.AgentSaved():
                self.attempts[-1].saved, self.has_unsaved_edits = event.length, False
            case events.AgentSetUp():
                self.attempts[-1].set_up = event
            case events.AgentOpened():
                self.attempts[-1].session = SessionReference(event.transport, event.session_id, event.locator)
                self.attempts[-1].forgotten += event.forgotten or Accounting()
            case events.AgentReplied():
                self.attempts[-1].turns += 1
                self.replied_at, self.cuts = event.at, 0
            case events.AgentRefused():
                self.cuts += event.cause == "cut_off" or event.paid
            case events.AgentDeferred():
                self.move("queued")
            case events.AgentFailedOver():
                self.failover = event
            case events.AgentSpent():
                self.attempts[-1].spent += event.spent
            case events.ToolStarted():
                self.tools_running[event.call] = event.name
                self.has_unsaved_edits |= event.name not in READ_ONLY_TOOLS
                self.last_file = event.file or self.last_file
                self.writing |= {event.call: event.file} if event.file else {}
            case events.ToolEnded():
                self.tools_running.pop(event.call, None)
                if (file := self.writing.pop(event.call, None)) and not event.failed:
                    self.written.add(file)
            case events.AgentWaiting():
                self.move("waiting_for_child")
                self.awaited.add(event.child)
            case events.AgentContinued():
                self.move("running")
            case events.AgentTurnEnded():
                self.position = event.position
            case events.AgentRetrying():
                self.move("retrying")
                self.attempts[-1].error, self.cuts = event.error, 0
            case events.AgentPaused():
                self.move("paused")
            case events.AgentAttached():
                self.attachment = "held" if event.held else "working"
            case events.AgentReleased():
                self.attachment = None
                self.tools_running.clear()
            case events.AgentSteered():
                self.steering.append(event.text)
                return  # no sign of life from the agent
        self.last_event_at = event.at

    def _travel(self, event: events.OperationEvent) -> None:
        trip = self.trip
        if isinstance(event, events.RemoteDispatched):
            self.trip = RemoteAttempt(event, trip.number + 1, trip.losses) if trip else RemoteAttempt(event, 1, 0)
        elif trip and isinstance(event, events.RemoteTaken):
            self.move("running")
            trip.worker, self.started_at = event.worker, self.started_at or event.at
        elif trip and isinstance(event, events.RemoteReturned):
            self.move("queued")
            trip.is_open = False
            trip.losses += event.reason == "lost"
        elif trip and isinstance(event, events.Relayed):
            trip.relayed += 1
            trip.losses *= not isinstance(event, events.AgentReplied)

    def _start(self, event: events.OperationEvent) -> None:
        self.move("running")
        self.starts += 1
        self.started_at = self.started_at or event.at
