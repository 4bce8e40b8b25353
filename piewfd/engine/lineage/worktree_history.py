"""Plans a retry's rollbacks, by folding the lineage's logs into a record of which operation made each commit.

A worktree is reset to just before the first commit of a completed operation that the retry does not reuse. Every
operation after that point is discarded too. Operations that run side by side in one worktree cannot be told apart, so a
commit belongs to all that were writing.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from piewf_protocol import events
from piewf_protocol.events import Event, Rollback
from piewf_protocol.scope import INTERNAL_KINDS, lies_within, worktree_of
from piewfd.model.progress import READ_ONLY_TOOLS


class _Entry(NamedTuple):
    """A commit, or the moment at which an operation completed. A person's commit has no owner."""

    owners: frozenset[str]
    commit: events.WorktreeCommitted | None = None


@dataclass
class _CommitStack:
    entries: list[_Entry] = field(default_factory=list)
    writing: set[str] = field(default_factory=set)
    """Operations that may have edits that are not committed yet."""
    completed: dict[str, int] = field(default_factory=dict)
    """The completed operations that could need a rollback, each with the revision that it ran in."""

    def depth_of(self, paths: set[str]) -> int:
        """Return the index of the first commit that belongs to any of those operations."""
        shares = (depth for depth, entry in enumerate(self.entries) if entry.commit and entry.owners & paths)
        return next(shares, len(self.entries))


class WorktreeHistory:
    """The commits of each worktree, in order, with the operations that made them."""

    def __init__(self, history: Iterable[Event]) -> None:
        self._stacks: defaultdict[str, _CommitStack] = defaultdict(_CommitStack)
        self._destinations: dict[str, str] = {}
        """The worktree that gets each remote operation's files."""
        self._begin(None)
        for event in history:
            self._apply(event)
        self._end_run()

    def rollbacks(self, revision: int, reused: Container[str]) -> dict[str, Rollback]:
        """Plan to undo each worktree's first change that is of an older revision and not reused, and all after it."""
        planned = {}
        for name, stack in self._stacks.items():
            discarded = {path for path, ran_in in stack.completed.items() if ran_in < revision and path not in reused}
            depth, undone = len(stack.entries), set[str]()
            # An operation that is undone may own an even older commit, which must then be undone too.
            while (deeper := stack.depth_of(discarded | undone)) < depth:
                undone.update(stack.writing, *(entry.owners for entry in stack.entries[deeper:depth]))
                depth = deeper
            if undone and (first := stack.entries[depth].commit):
                planned[name] = Rollback(name, first.previous, sorted(undone))
        return planned

    def _apply(self, event: Event) -> None:
        match event:
            case events.RunCreated():
                self._end_run()
                self._begin(event.ancestry)
                if event.ancestry and event.ancestry.fork:
                    self._apply_fork(event.borrowed)
            case events.OperationRequested():
                self._requests[event.path] = event
            case events.WorktreeCommitted():
                stack = self._stacks[event.name]
                alone = [event.path] if event.path and self._is_work(event.path) else []
                stack.entries.append(_Entry(frozenset(stack.writing or alone), event))
                stack.writing &= self._requests.keys()  # an earlier run's unfinished operations write no more
            case events.WorktreeRolledBack():
                stack, discarded = self._stacks[event.name], set(event.discarded)
                del stack.entries[stack.depth_of(discarded) :]
                stack.completed = {path: ran_in for path, ran_in in stack.completed.items() if path not in discarded}
                stack.writing.clear()
            case events.OperationEvent():
                self._advance(self._requests[event.path], event)

    def _advance(self, request: events.OperationRequested, event: events.OperationEvent) -> None:
        if isinstance(event, events.OperationReused):
            self._reused.add(event.path)
        self._has_fixed_failure |= isinstance(event, events.OperationCompleted) and request.cause == "failed"
        if isinstance(event, events.RemoteDispatched):
            self._destinations[event.path] = event.worktree
        worktree = worktree_of(request.scope) or self._destinations.get(event.path)
        if worktree is None or request.kind == "worktree" or request.policy.reuse == "never":
            return
        stack = self._stacks[worktree]
        match event:
            case events.ShellStarted() | events.OperationStarted():
                stack.writing.add(event.path)
            case events.ToolStarted() if event.name not in READ_ONLY_TOOLS:
                stack.writing.add(event.path)
            case events.OperationFailed() | events.OperationCancelled():
                stack.writing.discard(event.path)
            case events.OperationCompleted():
                stack.writing.discard(event.path)
                stack.entries.append(_Entry(frozenset({event.path})))
                stack.completed[event.path] = self._revision

    def _apply_fork(self, copies: list[events.Worktree]) -> None:
        """Drop the commits after the tips of a fork's worktrees. Nothing is writing in those copies."""
        for copy in copies:
            stack = self._stacks[copy.name]
            later = (at for at, entry in enumerate(stack.entries) if entry.commit and entry.commit.previous == copy.tip)
            del stack.entries[next(later, len(stack.entries)) :]
            stack.writing.clear()

    def _is_work(self, path: str) -> bool:
        request = self._requests[path]
        return request.kind not in INTERNAL_KINDS and request.policy.reuse != "never"

    def _begin(self, ancestry: events.Ancestry | None) -> None:
        self._revision = ancestry.revision if ancestry else 0
        self._planned = {path for rollback in (ancestry.rollbacks if ancestry else []) for path in rollback.discarded}
        self._requests: dict[str, events.OperationRequested] = {}
        self._reused: set[str] = set()
        self._has_fixed_failure = False

    def _end_run(self) -> None:
        """Keep the files of a fallback that was skipped only because the failure before it succeeded on a retry."""
        if self._has_fixed_failure:
            for stack in self._stacks.values():
                for path in stack.completed.keys() - self._requests.keys() - self._planned:
                    if not lies_within(path, self._reused):
                        del stack.completed[path]
