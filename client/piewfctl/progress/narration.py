"""Folds events into lines of news, and into a picture of what is going on now. No I/O."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from piewf_protocol import events
from piewf_protocol.events import Event
from piewf_protocol.usage import Accounting
from piewfctl.text import duration, spending

Tone = Literal["start", "good", "bad", "warning", "heading", "plain"]


class News(NamedTuple):
    tone: Tone
    text: str
    detail: str = ""


@dataclass
class Task:
    name: str
    started_at: int = 0
    detail: str = ""
    exit_code: int | None = 0
    spent: Accounting = field(default_factory=Accounting)


class Narration:
    def __init__(self) -> None:
        self.queued: dict[str, Task] = {}
        self.running: dict[str, Task] = {}
        self.finished = 0
        self.spent = Accounting()

    def take(self, event: Event) -> News | None:
        match event:
            case events.OperationRequested(kind="agent" | "shell"):
                place = "/".join(frame.name for frame in event.scope if frame.kind != "worktree")
                title = f"$ {event.title}" if event.kind == "shell" else event.title
                self.queued[event.path] = Task(f"{place}: {title}" if place else title)
            case events.OperationEvent() if task := self.running.get(event.path) or self.queued.get(event.path):
                return self._advance(task, event)
            case events.PhaseEntered():
                return News("heading", event.name)
            case events.Logged():
                return News("plain", event.message)
            case events.RunWarned():
                return News("warning", event.message)
            case events.WorktreeCreated():
                return News("plain", f"worktree {event.name}", event.branch)
            case events.RunRecovered():
                self.queued |= self.running
                self.running.clear()
                return News("warning", "The daemon restarted, and took the run up again.")
        return None

    def _advance(self, task: Task, event: events.OperationEvent) -> News | None:
        match event:
            case events.ShellStarted() | events.AgentStarted() if event.path in self.queued:
                self.running[event.path] = self.queued.pop(event.path)
                task.started_at = event.at
                return News("start", task.name, task.detail)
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
                return News("warning", f"{task.name}: trying again", str(event.error))
            case events.OperationCompleted():
                return News("good" if task.exit_code == 0 else "bad", task.name, self._finish(task, event))
            case events.OperationFailed():
                return News("bad", task.name, f"{self._finish(task, event)}, {event.error.code}".lstrip(", "))
        return None

    def _finish(self, task: Task, event: events.OperationEvent) -> str:
        self.finished += 1
        if self.queued.pop(event.path, None):
            return ""
        del self.running[event.path]
        facts = [duration(event.at - task.started_at)]
        if task.exit_code != 0:
            facts.append("killed" if task.exit_code is None else f"exit {task.exit_code}")
        if task.spent.tokens:
            facts.append(spending(task.spent.tokens, task.spent.cost))
        return ", ".join(facts)
