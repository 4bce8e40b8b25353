"""Folds a run's events into one-line updates, and into a list of what is running now. It does no I/O."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from piewf_protocol import events
from piewf_protocol.budget import Accounting
from piewf_protocol.commands import option
from piewf_protocol.events import Event
from piewf_protocol.formats import duration
from piewf_protocol.governor import Delay
from piewf_protocol.scope import INTERNAL_KINDS, landing_title, setup_title, worktree_of
from piewfctl.text import local_time, spending

_NULLS_REPORTED = 50
_LEFTOVERS_NAMED = 5

Tone = Literal["start", "good", "bad", "warning", "heading", "plain", "reused", "waiting"]


class Update(NamedTuple):
    """One line of progress."""

    tone: Tone
    text: str
    detail: str = ""
    question_name: str | None = None
    """The name of the checkpoint or question that the update announces, if it does."""
    is_in_worktree: bool = False
    """Whether that question is asked in a worktree."""


@dataclass
class Task:
    """An unfinished operation, as the progress display shows it."""

    name: str
    started_at: int = 0
    detail: str = ""
    exit_code: int | None = 0
    spent: Accounting = field(default_factory=Accounting)


class ProgressTracker:
    """Tracks a run's queued and running operations and its spending."""

    def __init__(self) -> None:
        self.queued: dict[str, Task] = {}
        self.running: dict[str, Task] = {}
        self.finished = 0
        self.nulls = 0
        self._short_id = ""
        self._is_dry = False
        self._auto_approve = False
        self._questions: dict[str, events.OperationRequested] = {}
        self._reported_delays: set[object] = set()
        self._titles: dict[str, str] = {}
        self.spent = Accounting()

    def apply(self, event: Event) -> Update | None:
        """Fold one event, and return the line that reports it, if it deserves one."""
        match event:
            case events.OperationRequested(kind="checkpoint" | "ask"):
                self._questions[event.path] = event
            case events.OperationRequested() if event.kind not in INTERNAL_KINDS:
                names = [frame.name for frame in event.scope if frame.kind != "worktree" and not frame.is_positional]
                place = "/".join(names)
                title = {"shell": "$ ", "tool": "tools."}.get(event.kind, "") + event.title
                if event.kind == "function":
                    title += "()"
                elif event.kind == "land":
                    title = landing_title(title)
                self._titles[event.path] = title
                self.queued[event.path] = Task(f"{place}: {title}" if place not in ("", event.title) else title)
            case events.OperationRequested(kind="worktree"):
                self._titles[event.path] = f"$ {setup_title(event.title)}"
            case events.ShellStarted() if event.path not in self.queued and event.path not in self.running:
                task = self.queued[event.path] = Task(self._titles[event.path])  # a worktree shows only if it is set up
                return self._apply_to_task(task, event)
            case events.RunCreated():
                self._short_id, self._is_dry = event.run_id[:8], event.dry_run
                self._auto_approve = event.config.auto_approve
                if fork := event.ancestry and event.ancestry.fork:
                    point = f"{fork.after} (event {fork.seq})" if fork.after else f"event {fork.seq}"
                    return Update("plain", f"A fork of {fork.run_id[:8]}, which goes on after {point}")
            case events.RunResumed():
                self._auto_approve = event.config.auto_approve
            case events.QuestionAsked():
                kind, scope = self._questions[event.path].kind, self._questions[event.path].scope
                if event.answers_itself(kind, auto_approve=self._auto_approve, is_dry=self._is_dry):
                    return None
                how = "--approve" if kind == "checkpoint" else "--text TEXT"
                command = f"piewfctl respond {self._short_id} {option('--name', event.name)} {how}"
                return Update("waiting", f"{event.name}: {event.prompt}", command, event.name, bool(worktree_of(scope)))
            case events.OperationCompleted() | events.OperationReused() if event.path in self._questions:
                tone: Tone = "reused" if isinstance(event, events.OperationReused) else "plain"
                answer = str(event.value.value or "answered")[:80]
                return Update(tone, f"{self._questions.pop(event.path).title}: {answer}")
            case events.OperationEvent() if known := self.running.get(event.path) or self.queued.get(event.path):
                return self._apply_to_task(known, event)
            case events.StageRetrying():
                return Update("warning", f"{event.scope[-1].name}: trying again", event.message.partition("\n")[0])
            case events.StageFinished(status="failed" | "skipped" | "partially_succeeded"):
                cause = event.failure.message.partition("\n")[0] if event.failure else event.notes or ""
                return Update("warning", f"{event.scope[-1].name} {event.status.replace('_', ' ')}", cause)
            case events.EdgeSelected(target=str()) if event.reason not in ("unconditional", "jump") or event.restart:
                why = "the loop restarts" if event.restart else f"by {str(event.reason).replace('_', ' ')}"
                return Update("plain", f"{event.scope[-1].name} → {event.target}", why)
            case events.PhaseEntered():
                return Update("heading", event.name)
            case events.Logged():
                return Update("plain", event.message)
            case events.Nulled():
                self.nulls += 1
                if self.nulls <= _NULLS_REPORTED or self.nulls % 100 == 0:
                    subject = f"Failure {self.nulls}" + (f", of {event.item}," if event.item else "")
                    return Update("warning", f"{subject} gives null", str(event.error).partition("\n")[0])
            case events.RunDelayed():
                return self._delay(event.delays)
            case events.RunWarned():
                return Update("warning", event.message)
            case events.RunLeftoversEnded():
                names = [self._titles.get(path, path) for path in event.paths[:_LEFTOVERS_NAMED]]
                more = f" and {len(event.paths) - len(names):,} more" if len(event.paths) > len(names) else ""
                return Update("plain", "Ended what was left running in the background", f"by {', '.join(names)}{more}")
            case events.WorktreeCreated() if not event.worktree.scratch:
                return Update("plain", f"worktree {event.worktree.name}", event.worktree.branch)
            case events.WorktreeRolledBack() if event.backup:
                return Update("warning", f"worktree {event.name} is rolled back", f"what it held is in {event.backup}")
            case events.BudgetCrossed(crossing="soft"):
                return Update("warning", f"The soft limit on {', '.join(event.dimensions)} is reached: agents wrap up.")
            case events.BudgetCrossed(crossing="overrun"):
                return Update("warning", f"The last replies overran the hard limit on {', '.join(event.dimensions)}.")
            case events.RunMoved(state="paused"):
                return Update("waiting", "The run is paused.", f"piewfctl resume {self._short_id}")
            case events.RunConcluded():
                self.queued.clear()
                self.running.clear()
            case events.RunRecovered():
                self.queued |= self.running
                self.running.clear()
                return Update("warning", "The daemon restarted, and recovered the run.")
        return None

    def _delay(self, delays: list[Delay]) -> Update | None:
        """Report a delay only the first time, since a rate limit comes and goes with every reply."""
        for delay in delays:
            key = delay.kind, delay.provider, delay.until if delay.resets and delay.kind != "rate_limit" else None
            if key not in self._reported_delays:
                self._reported_delays.add(key)
                until = f"until {local_time(delay.until, seconds=True)}" if delay.until and delay.resets else ""
                log_in = f"log in or export a new key, then: piewfctl resume {self._short_id}"
                return Update("waiting", delay.message, log_in if delay.kind == "login" else until)
        return None

    def _apply_to_task(self, task: Task, event: events.OperationEvent) -> Update | None:
        match event:
            case (
                events.OperationStarted()
                | events.ShellStarted()
                | events.AgentStarted()
                | events.ToolCalled()
                | events.FunctionStarted()
                | events.WaitStarted()
                | events.RemoteTaken()
            ) if event.path in self.queued:
                self.running[event.path] = self.queued.pop(event.path)
                task.started_at = event.at
                task.detail = f"on {event.worker}" if isinstance(event, events.RemoteTaken) else task.detail
                return Update("start", task.name, task.detail)
            case events.AgentPrepared():
                task.detail = f"{event.model}:{event.thinking}"
            case events.ToolStarted():
                task.detail = event.name
            case events.ToolEnded():
                task.detail = "thinking"
            case events.AgentSpent():
                task.spent += event.spent
                self.spent += event.spent
            case events.ShellExited():
                task.exit_code = event.exit_code
            case events.AgentRetrying():
                return Update("warning", f"{task.name}: trying again", str(event.error))
            case events.AgentAttached(held=True):
                task.detail = "held"
                return Update("waiting", f"{task.name}: held in a terminal")
            case events.AgentReleased() if event.reason in ("left", "lost"):
                task.detail = "thinking"
                return Update("plain", f"{task.name}: taken back from its terminal")
            case events.RemoteBlocked(cause=str()) if event.message not in self._reported_delays:
                self._reported_delays.add(event.message)
                return Update("waiting", event.message)
            case events.RemoteReturned(reason="lost"):
                return Update("warning", f"{task.name}: its worker is gone", "another worker will continue it")
            case events.AgentPaused():
                self.queued[event.path] = self.running.pop(event.path, task)
            case events.AgentDeferred():
                task.detail = "waiting"
            case events.AgentContinued() | events.AgentStarted() if task.detail == "waiting":
                task.detail = "thinking"
            case events.AgentFailedOver():
                task.detail = f"{event.model}:{event.thinking}"
                return Update("warning", f"{task.name}: goes on with {event.model}", event.reason)
            case events.OperationReused():
                return Update("reused", task.name, self._finish(task, event))
            case events.OperationCompleted():
                return Update("good" if task.exit_code == 0 else "bad", task.name, self._finish(task, event))
            case events.OperationCancelled():
                return Update("plain", task.name, f"{self._finish(task, event)}, cancelled".lstrip(", "))
            case events.OperationFailed():
                return Update("bad", task.name, f"{self._finish(task, event)}, {event.error.code}".lstrip(", "))
        return None

    def _finish(self, task: Task, event: events.OperationEvent) -> str:
        """Forget a finished task, and return its time, exit code and cost as text."""
        self.finished += 1
        if self.queued.pop(event.path, None):
            return ""
        del self.running[event.path]
        facts = [duration(event.at - task.started_at)]
        if task.exit_code != 0:
            facts.append("killed" if task.exit_code is None else f"exit {task.exit_code}")
        if task.spent.tokens:
            facts.append(spending(task.spent))
        return ", ".join(facts)
