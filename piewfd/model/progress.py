"""What an operation's own events say of its progress. Each family of events folds into one struct here."""

from msgspec import Struct, field

from piewf_protocol import events
from piewf_protocol.budget import Accounting
from piewf_protocol.errors import Failure
from piewf_protocol.events import Payload
from piewf_protocol.terminal import Attachment
from piewf_protocol.transport import LOCAL, SessionReference
from piewfd.model.repeats import Repeats

READ_ONLY_TOOLS = frozenset({"read", "grep", "find", "ls"})


class Attempt(Struct):
    """One session of an agent. A failed attempt is followed by a new one while `retries` allows."""

    transcript: str
    set_up: events.AgentSetUp | None = None
    session: SessionReference | None = None
    spent: Accounting = Accounting()
    section: str | None = None
    turns: int = 0
    error: Failure | None = None
    forgotten: Accounting = Accounting()
    """What was paid for but is missing from the session, as after a power cut."""
    saved: int | None = None
    """How many bytes of the transcript are on disk together with the files that they describe."""
    own_turns: int = 0
    """The turns that it took by itself, and not under a person's control."""
    repeats: Repeats = field(default_factory=Repeats)
    carried: events.AgentCarried | None = None
    """Set if it continues a session of an earlier run."""

    @property
    def in_session(self) -> Accounting:
        """The part of `spent` that the session's own total includes."""
        return self.spent - self.forgotten

    @property
    def transport(self) -> str:
        return self.set_up.transport if self.set_up else LOCAL

    @property
    def session_id(self) -> str | None:
        return self.session.session_id if self.session else None


class AgentProgress(Struct):
    """An agent's configuration, attempts and current activity."""

    starts_from: events.TranscriptPosition | None = None
    """For a handle's turn, where the turn before it left the conversation."""
    continues: str | None = None
    """The path of the turn that ended there."""
    earlier_worktrees: frozenset[str] = frozenset()
    """The worktrees that the conversation has worked in before this turn."""
    ended_at: events.TranscriptPosition | None = None
    prepared: events.AgentPrepared | None = None
    failover: events.AgentFailedOver | None = None
    system_prompt: Payload | None = None
    attempts: list[Attempt] = []
    replied_at: int = 0
    waits_for_cache: bool = False
    """Whether it is queued until another agent has written their shared prefix to the provider's cache."""
    broken_replies: int = 0
    """How many replies in a row ended in an error after they had begun."""
    tools_running: dict[str, str] = {}
    writing: dict[str, str] = {}
    """The files that it is about to change, by tool call."""
    written: set[str] = set()
    last_file: str | None = None
    has_edits: bool = False
    """Whether it has used a tool that can write."""
    has_unsaved_edits: bool = False
    """Whether it has since its last saved turn."""
    steering: list[str] = []
    steers_read: int = 0
    """How many of those the model had been given before its latest reply."""
    postponed: Payload | None = None
    """The present attempt's latest valid result that was sent back because of steering."""
    has_answered: bool = False
    """Whether its result is final, though the operation may not have ended yet."""
    attachment: Attachment | None = None
    """Set while a terminal has its session. It survives a restart, so the next daemon waits for that terminal."""
    awaited: set[str] = set()
    """The children that it is waiting for."""

    def apply(self, event: events.OperationEvent) -> None:
        match event:  # the events of every turn come first, since each case that fails takes time
            case events.AgentReplied():
                self.attempts[-1].turns += 1
                self.attempts[-1].own_turns += self.attachment != "held"
                self.replied_at, self.broken_replies, self.steers_read = event.at, 0, event.steers_read
            case events.AgentSpent():
                self.attempts[-1].spent += event.spent
            case events.ToolStarted():
                self.tools_running[event.call] = event.name
                self.has_unsaved_edits |= event.name not in READ_ONLY_TOOLS
                self.has_edits |= self.has_unsaved_edits
                if event.file:
                    self.last_file = self.writing[event.call] = event.file
            case events.ToolEnded():
                self._end_call(event)
            case events.AgentPostponed():
                self.postponed = event.value
            case events.AgentAnswered():
                self.has_answered = True
            case events.AgentSaved():
                self.attempts[-1].saved, self.has_unsaved_edits = event.length, False
            case events.AgentPrompted():
                self.system_prompt = event.system_prompt
            case events.AgentPrepared():
                self.prepared = event
            case events.AgentCarried():
                self.attempts.append(Attempt(event.transcript, spent=event.spent, section=event.section, carried=event))
            case events.AgentStarted() if event.attempt > len(self.attempts):
                self.attempts.append(Attempt(event.transcript, section=event.section, saved=event.saved))
            case events.AgentSetUp():
                self.attempts[-1].set_up = event
            case events.AgentOpened():
                self.attempts[-1].session = SessionReference(event.transport, event.session_id, event.locator)
                self.attempts[-1].forgotten += event.forgotten or Accounting()
            case events.AgentRefused() if event.cause == "cut_off" or event.paid:
                self.broken_replies += 1
            case events.AgentDeferred():
                self.waits_for_cache = event.for_cache
            case events.AgentFailedOver():
                self.failover = event
            case events.AgentWaiting():
                self.awaited.add(event.child)
            case events.AgentTurnEnded():
                self.ended_at = event.position
            case events.AgentRetrying():
                self.attempts[-1].error, self.broken_replies, self.has_answered = event.error, 0, False
                self.postponed = None
            case events.AgentAttached():
                self.attachment = "held" if event.held else "working"
            case events.AgentReleased():
                self.attachment = None
                self.tools_running.clear()
            case events.AgentSteered():
                self.steering.append(event.text)
                for attempt in self.attempts[-1:]:  # whoever steers may have removed the cause
                    attempt.repeats.clear()

    def _end_call(self, event: events.ToolEnded) -> None:
        tool, file = self.tools_running.pop(event.call, "tool"), self.writing.pop(event.call, None)
        if file and not event.failed:
            self.written.add(file)
        may_change = tool not in READ_ONLY_TOOLS and not (file and event.failed)
        for attempt in self.attempts[-1:]:
            if self.attachment == "held":
                attempt.repeats.clear()
            else:
                attempt.repeats.record(tool, event.digest, attempt.turns, failed=event.failed, may_change=may_change)


class CommandProgress(Struct):
    """The process of a `shell()` call, or of a worktree's set-up command."""

    exited: events.ShellExited | None = None
    partial_output: Payload | None = None
    """What it had printed when it was ended early."""
    timed_out: bool = False
    keep_alive: bool = False
    setup_command: str | None = None
    started_at: int = 0
    ran_ms: int = 0

    def apply(self, event: events.OperationEvent) -> None:
        match event:
            case events.ShellStarted():
                self.exited, self.timed_out, self.keep_alive = None, False, event.keep_alive
                self.setup_command, self.started_at = event.command, event.at
            case events.ShellExited():
                self.exited, self.ran_ms = event, event.ran_ms or event.at - self.started_at
            case events.ShellAborted():
                self.partial_output, self.timed_out = event.output, event.reason == "timeout"
                self.ran_ms = event.at - (self.started_at or event.at)


class FunctionProgress(Struct):
    """A call of a registered function, of `workflow()` or of `land()`."""

    occurrence: int = 1
    """Counts the calls of one function from one scope."""
    markers: int = 0
    """How many markers of its body are in the log."""
    script: events.SavedScript | None = None

    def apply(self, event: events.OperationEvent) -> None:
        if isinstance(event, events.FunctionStarted) and event.script:
            self.script = event.script


class QuestionProgress(Struct):
    """A checkpoint or a question."""

    name: str
    """What a person answers it by. It is unique in the run."""


class TimerProgress(Struct):
    """A wait that has begun."""

    until: int
    """When it ends, in milliseconds since the epoch."""


Progress = AgentProgress | CommandProgress | FunctionProgress | QuestionProgress | TimerProgress


class RemoteAttempt(Struct):
    """One dispatch of an operation to a queue of remote workers."""

    dispatch: events.RemoteDispatched
    number: int
    losses: int
    """How many workers have died under the operation since it last made progress."""
    is_open: bool = True
    worker: str | None = None
    relayed: int = 0
    """How many of the worker's events are in the log."""

    def apply(self, event: events.OperationEvent) -> None:
        if isinstance(event, events.RemoteTaken):
            self.worker = event.worker
        elif isinstance(event, events.RemoteReturned):
            self.is_open = False
            if event.reason == "lost":
                self.losses += 1
        elif isinstance(event, events.Relayed):
            self.relayed += 1
            if isinstance(event, events.AgentReplied):
                self.losses = 0
