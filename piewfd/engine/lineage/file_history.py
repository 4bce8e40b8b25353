"""Tracks who changed each file of a family's worktrees, and decides what a retry reverts, restores or cannot keep.

A file has a stack of changes. A retry pops those of the executions that it has not kept, and pushes one back if it
comes to reuse its author after all. So at any new operation, the files are those of the outcomes so far.

A change may have several authors, and it may be unknown which of some operations wrote it. Such a doubt never costs an
agent: a change that a kept agent may have written stays.
"""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import msgspec

from piewf_protocol.base import Message
from piewf_protocol.events import Cause, Payload, Rollback, WorktreeCommitted
from piewfd.engine.lineage.records import Execution

AuthorSets = tuple[frozenset[Execution], ...]
"""One or more in each set wrote the change. A person's change has no set."""
Kept = AbstractSet[Execution]
Read = Callable[[str, Payload], Awaitable[bytes]]
"""Returns a value in the log of the run with that ID."""


class LoggedShare(NamedTuple):
    authors: AuthorSets
    changes: Payload


class LoggedCommit(NamedTuple):
    run_id: str
    event: WorktreeCommitted
    shares: list[LoggedShare]
    kept: Kept


class LoggedMove(NamedTuple):
    run_id: str
    rollback: Rollback
    kept: Kept


class LoggedWrites(NamedTuple):
    """The files that an agent's tools have named, whether or not that changed them."""

    worktree: str
    agent: Execution
    files: list[str]


class LoggedRepeat(NamedTuple):
    """A command that has run again, and so may have written the same files with the same content."""

    command: Execution
    earlier: Kept


class LoggedRestart(NamedTuple):
    worktree: str


_Entry = LoggedCommit | LoggedMove | LoggedWrites | LoggedRepeat | LoggedRestart


class _Listing(Message, frozen=True):
    """What is needed here of an event's `changes`."""

    files: list[str] = []
    reverted: dict[str, list[str]] = {}
    restored: dict[str, list[str]] = {}


@dataclass(eq=False, slots=True)
class Change:
    """What one commit did to one file."""

    worktree: str
    file: str
    authors: AuthorSets
    original: tuple[str, str]
    """The commits before and after it, when it was made."""
    applied: tuple[str, str] | None = None
    """The same for when it was last made or restored, or None while it is reverted."""
    position: int = 0
    """Orders the changes by that time."""
    below: "Change | None" = None
    made_on: "Change | None" = None
    """What was below it when it was made."""
    context: Kept = frozenset()
    """What the run that applied it kept. It cannot rest on other work: that was only left in its file."""
    fixes: list["Change"] = field(default_factory=list)
    """The changes that a person made directly on top of it."""

    @property
    def suspects(self) -> set[Execution]:
        return set().union(*self.authors)

    def is_surely_by(self, executions: Kept) -> bool:
        return any(group <= executions for group in self.authors)


class _Applied(NamedTuple):
    """A list of the changes that one commit has, the latest first."""

    change: Change
    step: tuple[str, str]
    context: Kept
    earlier: "_Applied | None"


class FileHistory:
    """The changes to all the worktrees. Their files are listed in payloads, so `load` must follow `add`."""

    def __init__(self) -> None:
        self.commits: list[LoggedCommit] = []
        self._unread: deque[_Entry] = deque()
        self._tops: defaultdict[str, dict[str, Change]] = defaultdict(dict)
        self._changes: dict[tuple[str, str, str], Change] = {}
        self._of_execution: defaultdict[Execution, list[Change]] = defaultdict(list)
        self._tips: dict[str, str] = {}
        self._applied: dict[str, _Applied | None] = {}
        self._applied_at: dict[tuple[str, str], _Applied | None] = {}
        self._own_edits: defaultdict[str, list[Change]] = defaultdict(list)
        self._position = 0
        self._confirmed: set[Change] = set()

    # The fold

    def add(self, entry: _Entry) -> None:
        self._unread.append(entry)
        if isinstance(entry, LoggedCommit):
            self.commits.append(entry)

    async def load(self, read: Read) -> None:
        """Take in what has been added."""

        async def listing(run_id: str, payload: Payload) -> _Listing:
            return msgspec.json.decode(await read(run_id, payload), type=_Listing)

        while self._unread:
            match entry := self._unread[0]:
                case LoggedCommit(run_id, event, shares):
                    is_whole = any(share.changes == event.changes for share in shares)
                    unshared = [] if is_whole else [LoggedShare((), event.changes)]
                    listed = [(it.authors, await listing(run_id, it.changes)) for it in (*unshared, *shares)]
                    self._commit(entry, {file: authors for authors, each in listed for file in each.files})
                case LoggedMove(run_id, rollback) if rollback.changes:
                    self._move(entry, await listing(run_id, rollback.changes))
                case LoggedMove(_, rollback):
                    self._go_back(rollback.worktree, rollback.commit)
                case LoggedWrites(worktree, agent, files):
                    self._share_unchanged(agent, filter(None, map(self._tops[worktree].get, set(files))))
                case LoggedRepeat(command, earlier):
                    self._share_unchanged(command, (each for each in self.changes_of(earlier) if each.applied))
                case LoggedRestart(worktree):
                    self._reapply(worktree, None)
            self._unread.popleft()

    def _commit(self, entry: LoggedCommit, files: dict[str, AuthorSets]) -> None:
        name, step = entry.event.name, (entry.event.previous, entry.event.commit)
        self._applied_at.setdefault((name, entry.event.previous), self._applied.get(name))
        self._position += 1
        for file, authors in files.items():
            change = self._changes[name, entry.event.commit, file] = Change(name, file, authors, step)
            self._push(change, step, entry.kept, self._position)
            change.made_on = change.below
            for execution in change.suspects:
                self._of_execution[execution].append(change)
            if not authors:
                (change.below.fixes if change.below else self._own_edits[name]).append(change)
        self._arrive(name, entry.event.commit)

    def _move(self, entry: LoggedMove, listed: _Listing) -> None:
        name, commit = entry.rollback.worktree, entry.rollback.commit
        if reverted := set(self._listed(name, listed.reverted)):
            self._reapply(name, self._applied.get(name), without=reverted)
        self._position += 1
        for change in self._listed(name, listed.restored):
            if not change.applied:
                self._push(change, (self._tips[name], commit), entry.kept, self._position)
        self._arrive(name, commit)

    def _go_back(self, worktree: str, commit: str) -> None:
        applied = self._applied.get(worktree)
        if (wanted := self._applied_at.get((worktree, commit), applied)) is not applied:
            self._reapply(worktree, wanted)
        self._arrive(worktree, commit)

    def _share_unchanged(self, writer: Execution, changes: Iterable[Change]) -> None:
        """Count a writer among the possible authors of changes whose files it has left as they already were."""
        changed = {each.file for each in self._of_execution.get(writer, ())}
        for change in changes:
            if change.authors and change.file not in changed:
                change.authors = tuple(group | {writer} for group in change.authors)
                self._of_execution[writer].append(change)

    def _listed(self, worktree: str, files: dict[str, list[str]]) -> Iterator[Change]:
        for commit, names in files.items():
            yield from filter(None, (self._changes.get((worktree, commit, file)) for file in names))

    def _push(self, change: Change, step: tuple[str, str], context: Kept, position: int) -> None:
        tops = self._tops[change.worktree]
        change.applied, change.position, change.context = step, position, context
        change.below, tops[change.file] = tops.get(change.file), change
        self._applied[change.worktree] = _Applied(change, step, context, self._applied.get(change.worktree))

    def _reapply(self, worktree: str, wanted: _Applied | None, without: AbstractSet[Change] = frozenset()) -> None:
        """Build a worktree's stacks anew."""
        for top in self._tops.pop(worktree, {}).values():
            for change in _from_top(top):
                change.applied = None
        self._applied[worktree], latest_first = None, []
        while wanted:
            latest_first.append(wanted)
            wanted = wanted.earlier
        for change, step, context, _ in reversed(latest_first):
            if change not in without:
                self._push(change, step, context, change.position)

    def _arrive(self, worktree: str, commit: str) -> None:
        self._tips[worktree], self._applied_at[worktree, commit] = commit, self._applied.get(worktree)

    # Decisions

    def to_revert(self, worktree: str, kept: Kept) -> list[Change]:
        """List the changes that no kept execution has written or built on, each file's lowest first."""
        changes: list[Change] = []
        for top in self._tops[worktree].values():
            unwanted = []
            for change in _from_top(top):
                if not kept.isdisjoint(change.suspects):
                    break
                unwanted.append(change)
            while unwanted and not unwanted[-1].authors:  # a person's change goes only with the work beneath it
                unwanted.pop()
            changes += reversed(unwanted)
        return changes

    def left_over(self, worktree: str, kept: Kept) -> Iterator[Change]:
        """Yield the changes that cannot be reverted, though an execution that is not kept may have written them."""
        reverted = set(self.to_revert(worktree, kept))
        for top in self._tops[worktree].values():
            yield from (each for each in _from_top(top) if each not in reverted and not each.suspects <= kept)

    def changes_of(self, executions: Kept) -> set[Change]:
        return {change for each in executions for change in self._of_execution.get(each, ())}

    def has_moved(self, executions: Kept) -> bool:
        """Tell whether a change of theirs has been restored onto other work than it was made on."""
        return any(each.applied and each.below is not each.made_on for each in self.changes_of(executions))

    def to_restore(self, executions: Kept) -> list[Change]:
        """List the reverted changes of those executions, with a person's fixes to them, oldest first."""
        return _missing(self.changes_of(executions))

    def missing_edits(self, worktree: str) -> list[Change]:
        """List a person's changes that rest on no work, and that a move to another base has left behind."""
        return _missing(self._own_edits[worktree])

    def around(self, changes: Iterable[Change]) -> list[Change]:
        """List what those changes were made on, and what their files have now. What is in place comes first."""
        found: set[Change] = set()
        for change in changes:
            found.update(_from_top(self._tops[change.worktree].get(change.file)), _missing_below(change))
        return sorted(found, key=lambda each: (not each.applied, each.position))

    def needs_first(self, executions: Kept, changes: Iterable[Change]) -> bool:
        """Tell whether a reverted change of those executions was made on one of these."""
        return not {each for own in self.to_restore(executions) for each in _missing_below(own)}.isdisjoint(changes)

    def objection(self, executions: Kept, kept: Kept, revision: int) -> Cause | None:
        """Return why those executions cannot be kept: a file of theirs also has work that has to be reverted.

        The cause is `outdated` for a command that only may have written the file. It is repeated to make sure.
        """
        queue, seen, checked = list(executions), set(executions), set[Change]()
        cause: Cause | None = None
        for execution in queue:
            is_agent = execution.operation.is_agent
            for own in self._of_execution.get(execution, ()):
                is_sure = own.is_surely_by(executions if execution in executions else {execution})
                if is_agent and not is_sure:
                    continue
                relied_on = list(
                    takewhile(lambda each: not (each in checked or each in self._confirmed), _stack_of(own))
                )
                if not all(_may_stay(each, own.context, kept, revision, is_agent=is_agent) for each in relied_on):
                    if is_sure:
                        return "rolled_back"
                    cause = "outdated"
                    continue
                checked.update(relied_on if is_sure else ())
                # Their authors may be kept only until their own turn comes.
                unseen = {author for each in relied_on for author in each.suspects if author in kept} - seen
                seen |= unseen
                queue += unseen
        if cause is None:
            self._confirmed |= {each for each in checked if each.suspects <= kept}
        return cause


def _stack_of(change: Change) -> Iterable[Change]:
    """Yield a change and, if it is in place, those beneath it."""
    return _from_top(change) if change.applied else [change]


def _missing(changes: Iterable[Change]) -> list[Change]:
    missing = [each for each in changes if not each.applied]
    for change in missing:  # the list grows, since a fix can have a fix
        missing += (fix for fix in change.fixes if not fix.applied)
    return sorted(missing, key=lambda each: (each.position, each.file))


def _missing_below(change: Change) -> Iterator[Change]:
    """Yield the reverted changes that one was made on, the nearest first."""
    earlier = change.made_on
    while earlier and not earlier.applied:
        yield earlier
        earlier = earlier.made_on


def _may_stay(change: Change, context: Kept, kept: Kept, revision: int, *, is_agent: bool) -> bool:
    """Tell whether a change that an execution shares or rests on is no reason to run that again."""

    def is_accounted_for(group: Iterable[Execution]) -> bool:
        gone = [each for each in group if each in context and each not in kept]
        if any(each.operation.is_agent and each in kept for each in group):
            return True
        # With no edit, the run will ask for such an agent unless its plan has shown otherwise.
        return all(is_agent and each.operation.is_agent and revision in each.expected_in for each in gone)

    return all(map(is_accounted_for, change.authors))


def _from_top(change: Change | None) -> Iterator[Change]:
    while change:
        yield change
        change = change.below
