"""The commits of a line of runs, worktree by worktree. A fold of their logs, oldest first."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from piewf_protocol import events
from piewf_protocol.events import Event, WorktreeCommitted
from piewf_protocol.scope import worktree_of


@dataclass
class Account:
    start: str
    """Where the line found it: after a snapshot of the user's own work, or after what a lender had done."""
    tip: str
    commits: dict[str, WorktreeCommitted] = field(default_factory=dict)
    """By the commit that each first led to."""
    marks: dict[str, str] = field(default_factory=dict)
    """For each operation, the tip when it really ended, as against when it was reused. The latest is last."""
    mendings: dict[str, str] = field(default_factory=dict)
    """The commits of people's edits that the last run has made, by the commit before."""

    def line_to(self, tip: str) -> list[WorktreeCommitted] | None:
        """Oldest first, and without what was rolled back. None if a log is missing."""
        line: list[WorktreeCommitted] = []
        while tip != self.start:
            if (commit := self.commits.get(tip)) is None or len(line) == len(self.commits):
                return None
            line.append(commit)
            tip = commit.previous
        return line[::-1]

    def tip_after(self, settled: Container[str]) -> str:
        """Short of whatever the other operations have committed since."""
        tip = next((tip for path, tip in reversed(self.marks.items()) if path in settled), self.start)
        mendings = dict(self.mendings)
        while tip in mendings:
            tip = mendings.pop(tip)
        return tip


def accounts_of(history: Iterable[Event]) -> dict[str, Account]:
    accounts, places = dict[str, Account](), dict[str, str]()
    for event in history:
        match event:
            case events.RunCreated():
                accounts = {
                    each.name: accounts.get(each.name) or Account(each.tip, each.tip) for each in event.borrowed
                }
                for worktree in event.borrowed:
                    accounts[worktree.name].tip = worktree.tip
                    accounts[worktree.name].mendings.clear()
            case events.WorktreeCreated(worktree=worktree):
                accounts.setdefault(worktree.name, Account(worktree.tip, worktree.tip))
            case events.WorktreeCommitted():
                account = accounts[event.name]
                account.tip = event.commit
                account.commits.setdefault(event.commit, event)
                if event.path is None:
                    account.mendings[event.previous] = event.commit
            case events.WorktreeRolledBack():
                account = accounts[event.name]
                account.tip = event.commit
                for path in event.discarded:
                    account.marks.pop(path, None)
            case events.OperationRequested() if event.kind != "worktree" and (name := worktree_of(event.scope)):
                if event.policy.reuse != "never":  # in a retry it runs on top of all the work that is yet to be reused
                    places[event.path] = name
            case events.OperationFailed() if event.effects:
                pass
            case events.OperationCompleted() | events.OperationFailed() if places.get(event.path) in accounts:
                account = accounts[places[event.path]]
                account.marks.pop(event.path, None)
                account.marks[event.path] = account.tip
    return accounts
