"""Finds the commits that lead to a worktree's tip, by folding the logs of a run and of those before it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from piewf_protocol import events
from piewf_protocol.events import Event, NewStart, Payload


class LoggedPatch(NamedTuple):
    """A commit, or some of its files, with the run whose log has the patch."""

    previous: str
    commit: str
    run_id: str
    changes: Payload


@dataclass
class WorktreeHistory:
    """The commit history of one worktree."""

    start: str
    """The commit at which the first run got it: after a snapshot of the user's work, or after a lending run's work."""
    tip: str
    commits: dict[str, LoggedPatch] = field(default_factory=dict)
    """The first step that led to each commit, by the commit's hash."""
    whole: set[str] = field(default_factory=set)
    """The commits whose step is all the work so far, from a new start."""

    def commits_to(self, tip: str) -> list[LoggedPatch] | None:
        """List the commits up to `tip`, oldest first and without rolled-back ones. Return None if a log is missing."""
        chain: list[LoggedPatch] = []
        while tip != self.start:
            if (commit := self.commits.get(tip)) is None or len(chain) == len(self.commits):
                return None
            chain.append(commit)
            if tip in self.whole:
                break
            tip = commit.previous
        return chain[::-1]

    def advance(self, commit: str, run_id: str, changes: Payload | None, start: NewStart | None = None) -> None:
        if start and commit not in self.commits:
            self.commits[commit] = LoggedPatch(start.commit, commit, run_id, start.changes)
            self.whole.add(commit)
        elif changes and commit != self.tip:
            self.commits.setdefault(commit, LoggedPatch(self.tip, commit, run_id, changes))
        self.tip = commit


def worktree_histories(history: Iterable[Event]) -> dict[str, WorktreeHistory]:
    """Return the history of each worktree, by name."""
    histories, run_id = dict[str, WorktreeHistory](), ""
    for event in history:
        match event:
            case events.RunCreated(run_id=run_id):
                histories = {
                    each.name: histories.get(each.name) or WorktreeHistory(each.tip, each.tip)
                    for each in event.borrowed
                }
                for worktree in event.borrowed:
                    if event.lands and histories[worktree.name].commits_to(worktree.tip) is None:
                        histories[worktree.name] = WorktreeHistory(worktree.tip, worktree.tip)
                    histories[worktree.name].tip = worktree.tip
            case events.WorktreeCreated(worktree=worktree):
                histories.setdefault(worktree.name, WorktreeHistory(worktree.tip, worktree.tip))
            case events.WorktreeCommitted():
                histories[event.name].advance(event.commit, run_id, event.changes, event.start)
            case events.RollbackPlanned(rollback=rollback):
                histories[rollback.worktree].advance(rollback.commit, run_id, rollback.changes, rollback.start)
            case events.WorktreeRestarted():
                histories[event.name].start = event.start.base
            case events.WorktreeRolledBack():
                histories[event.name].advance(event.commit, run_id, None)
    return histories
