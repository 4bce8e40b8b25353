"""Whose work lies in each worktree, and in what order. A fold of a lineage's logs, from which rollbacks are planned.

Operations that run side by side in one worktree cannot be told apart, so a commit belongs to all that were writing.
"""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from piewf_protocol import events
from piewf_protocol.events import Event, Rollback
from piewf_protocol.scope import INTERNAL_KINDS, lies_within, worktree_of
from piewfd.model.progress import READ_ONLY_TOOLS


class _Layer(NamedTuple):
    """A commit, or the moment at which an operation completed. A person's commit has no owner."""

    owners: frozenset[str]
    commit: events.WorktreeCommitted | None = None


@dataclass
class _CommitStack:
    layers: list[_Layer] = field(default_factory=list)
    writing: set[str] = field(default_factory=set)
    """Operations that may have edits that are not committed yet."""
    completed: dict[str, int] = field(default_factory=dict)
    """Those that a rollback could be for, each with the edition that it ran in."""

    def depth_of(self, paths: set[str]) -> int:
        """Of the first commit that any of them has a share in."""
        shares = (depth for depth, layer in enumerate(self.layers) if layer.commit and layer.owners & paths)
        return next(shares, len(self.layers))


class WorktreeHistory:
    def __init__(self, history: Iterable[Event]) -> None:
        self._piles: defaultdict[str, _CommitStack] = defaultdict(_CommitStack)
        self._destinations: dict[str, str] = {}
        """The worktree that gets each remote operation's files."""
        self._begin(None)
        for event in history:
            self._apply(event)
        self._end_run()

    def rollbacks(self, revision: int, reused: Container[str]) -> dict[str, Rollback]:
        """Undo each worktree's first change of an earlier edition that is not reused, and all that lies on it."""
        planned = {}
        for name, pile in self._piles.items():
            discarded = {path for path, ran_in in pile.completed.items() if ran_in < revision and path not in reused}
            depth, dragged = len(pile.layers), set[str]()
            while (deeper := pile.depth_of(discarded | dragged)) < depth:  # what is dragged along may go deeper still
                dragged.update(pile.writing, *(layer.owners for layer in pile.layers[deeper:depth]))
                depth = deeper
            if dragged and (first := pile.layers[depth].commit):
                planned[name] = Rollback(name, first.previous, sorted(dragged))
        return planned

    def _apply(self, event: Event) -> None:
        match event:
            case events.RunCreated():
                self._end_run()
                self._begin(event.ancestry)
                if event.ancestry and event.ancestry.fork:
                    self._copy(event.borrowed)
            case events.OperationRequested():
                self._requests[event.path] = event
            case events.WorktreeCommitted():
                pile = self._piles[event.name]
                alone = [event.path] if event.path and self._is_work(event.path) else []
                pile.layers.append(_Layer(frozenset(pile.writing or alone), event))
                pile.writing &= self._requests.keys()  # an earlier run's unfinished operations write no more
            case events.WorktreeRolledBack():
                pile, discarded = self._piles[event.name], set(event.discarded)
                del pile.layers[pile.depth_of(discarded) :]
                pile.completed = {path: ran_in for path, ran_in in pile.completed.items() if path not in discarded}
                pile.writing.clear()
            case events.OperationEvent():
                self._advance(self._requests[event.path], event)

    def _advance(self, request: events.OperationRequested, event: events.OperationEvent) -> None:
        if isinstance(event, events.OperationReused):
            self._reused.add(event.path)
        self._made_good |= isinstance(event, events.OperationCompleted) and request.cause == "failed"
        if isinstance(event, events.RemoteDispatched):
            self._destinations[event.path] = event.worktree
        worktree = worktree_of(request.scope) or self._destinations.get(event.path)
        if worktree is None or request.kind == "worktree" or request.policy.reuse == "never":
            return
        pile = self._piles[worktree]
        match event:
            case events.ShellStarted():
                pile.writing.add(event.path)
            case events.ToolStarted() if event.name not in READ_ONLY_TOOLS:
                pile.writing.add(event.path)
            case events.OperationFailed() | events.OperationCancelled():
                pile.writing.discard(event.path)
            case events.OperationCompleted():
                pile.writing.discard(event.path)
                pile.layers.append(_Layer(frozenset({event.path})))
                pile.completed[event.path] = self._edition

    def _copy(self, copies: list[events.Worktree]) -> None:
        """A fork's worktrees hold nothing that came after their tips, and nobody is writing in them."""
        for copy in copies:
            pile = self._piles[copy.name]
            later = (at for at, layer in enumerate(pile.layers) if layer.commit and layer.commit.previous == copy.tip)
            del pile.layers[next(later, len(pile.layers)) :]
            pile.writing.clear()

    def _is_work(self, path: str) -> bool:
        request = self._requests[path]
        return request.kind not in INTERNAL_KINDS and request.policy.reuse != "never"

    def _begin(self, ancestry: events.Ancestry | None) -> None:
        self._edition = ancestry.revision if ancestry else 0
        self._planned = {path for rollback in (ancestry.rollbacks if ancestry else []) for path in rollback.discarded}
        self._requests: dict[str, events.OperationRequested] = {}
        self._reused: set[str] = set()
        self._made_good = False

    def _end_run(self) -> None:
        """A fallback that is not needed once a failure is made good was passed over, not discarded: its files stay."""
        if self._made_good:
            for pile in self._piles.values():
                for path in pile.completed.keys() - self._requests.keys() - self._planned:
                    if not lies_within(path, self._reused):
                        del pile.completed[path]
