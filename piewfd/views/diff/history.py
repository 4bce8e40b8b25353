"""Track each worktree's commits across a run and the runs that it retries, by folding their logs, oldest first."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from piewf_protocol import events
from piewf_protocol.events import Event, WorktreeCommitted
from piewf_protocol.scope import worktree_of


@dataclass
class WorktreeHistory:
    """The commit history of one worktree."""

    start: str
    """The commit at which the first run got it: after a snapshot of the user's work, or after a lending run's work."""
    tip: str
    commits: dict[str, WorktreeCommitted] = field(default_factory=dict)
    """The first event that produced each commit, by the commit's hash."""
    operation_tips: dict[str, str] = field(default_factory=dict)
    """For each operation, the tip when it ran to its end, as opposed to being reused. The latest is last."""
    manual_commits: dict[str, str] = field(default_factory=dict)
    """The commits of a person's own edits that the last run made, by their parent commit."""

    def commits_to(self, tip: str) -> list[WorktreeCommitted] | None:
        """List the commits up to `tip`, oldest first and without rolled-back ones. Return None if a log is missing."""
        chain: list[WorktreeCommitted] = []
        while tip != self.start:
            if (commit := self.commits.get(tip)) is None or len(chain) == len(self.commits):
                return None
            chain.append(commit)
            tip = commit.previous
        return chain[::-1]

    def tip_after(self, settled: Container[str]) -> str:
        """Return the tip after the last of the `settled` operations, without what other operations committed later."""
        tip = next((tip for path, tip in reversed(self.operation_tips.items()) if path in settled), self.start)
        manual_commits = dict(self.manual_commits)
        while tip in manual_commits:
            tip = manual_commits.pop(tip)
        return tip


def worktree_histories(history: Iterable[Event]) -> dict[str, WorktreeHistory]:
    """Return the history of each worktree, by name."""
    histories, worktrees = dict[str, WorktreeHistory](), dict[str, str]()
    for event in history:
        match event:
            case events.RunCreated():
                histories = {
                    each.name: histories.get(each.name) or WorktreeHistory(each.tip, each.tip)
                    for each in event.borrowed
                }
                for worktree in event.borrowed:
                    histories[worktree.name].tip = worktree.tip
                    histories[worktree.name].manual_commits.clear()
            case events.WorktreeCreated(worktree=worktree):
                histories.setdefault(worktree.name, WorktreeHistory(worktree.tip, worktree.tip))
            case events.WorktreeCommitted():
                record = histories[event.name]
                record.tip = event.commit
                record.commits.setdefault(event.commit, event)
                if event.path is None:
                    record.manual_commits[event.previous] = event.commit
            case events.WorktreeRolledBack():
                record = histories[event.name]
                record.tip = event.commit
                for path in event.discarded:
                    record.operation_tips.pop(path, None)
            case events.OperationRequested() if event.kind != "worktree" and (name := worktree_of(event.scope)):
                if event.policy.reuse != "never":  # Those run on top of work that a retry has yet to reuse.
                    worktrees[event.path] = name
            case events.OperationFailed() if event.effects:
                pass
            case events.OperationCompleted() | events.OperationFailed() if worktrees.get(event.path) in histories:
                record = histories[worktrees[event.path]]
                record.operation_tips.pop(event.path, None)
                record.operation_tips[event.path] = record.tip
    return histories
