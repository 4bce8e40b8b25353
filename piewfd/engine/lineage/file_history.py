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
from typing import NamedTuple

import msgspec

from piewf_protocol.base import Message
from piewf_protocol.events import Cause, Payload, Rollback, WorktreeCommitted
from piewfd.engine.lineage.records import Execution

Authors = tuple[frozenset[Execution], ...]
"""One or more in each set wrote the change. A person's change has no set."""
Kept = AbstractSet[Execution]
Read = Callable[[str, Payload], Awaitable[bytes]]
"""Returns a value in the log of the run with that ID."""


class LoggedShare(NamedTuple):
    authors: Authors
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
    authors: Authors
    original: tuple[str, str]
    """The commits before and after it, when it was made."""
    applied: tuple[str, str] | None = None
    """The same for when it was last made or restored, or None while it is reverted."""
    position: int = 0
    """Orders the changes by that time."""
    below: "Change | None" = None
    context: Kept = frozenset()
    """What the run that applied it kept. It cannot rest on other work: that was only left in its file."""
    fixes: list["Change"] = field(default_factory=list)
    """The changes that a person made directly on top of it."""

    @property
    def suspects(self) -> set[Execution]:
        return set().union(*self.authors)

    def is_surely_by(self, executions: Kept) -> bool:
        return any(group <= executions for group in self.authors)


class FileHistory:
    """The changes to all the worktrees. Their files are listed in payloads, so `load` must follow `add`."""

    def __init__(self) -> None:
        self.commits: list[LoggedCommit] = []
        self._unread: deque[LoggedCommit | LoggedMove] = deque()
        self._tops: defaultdict[str, dict[str, Change]] = defaultdict(dict)
        self._changes: dict[tuple[str, str, str], Change] = {}
        self._of_execution: defaultdict[Execution, list[Change]] = defaultdict(list)
        self._tips: dict[str, str] = {}
        self._positions: dict[tuple[str, str], int] = {}
        self._position = 0
        self._confirmed: set[Change] = set()

    # The fold

    def add(self, entry: LoggedCommit | LoggedMove) -> None:
        self._unread.append(entry)
        if isinstance(entry, LoggedCommit):
            self.commits.append(entry)

    async def load(self, read: Read) -> None:
        """Take in what has been added."""

        async def listing(payload: Payload) -> _Listing:
            return msgspec.json.decode(await read(entry.run_id, payload), type=_Listing)

        while self._unread:
            if isinstance(entry := self._unread[0], LoggedCommit):
                shares = [(share.authors, await listing(share.changes)) for share in entry.shares]
                is_whole = any(share.changes == entry.event.changes for share in entry.shares)
                files: dict[str, Authors] = (
                    {} if is_whole else dict.fromkeys((await listing(entry.event.changes)).files, ())
                )
                self._commit(entry, files | {file: authors for authors, each in shares for file in each.files})
            else:
                self._move(entry, await listing(entry.rollback.changes) if entry.rollback.changes else None)
            self._unread.popleft()

    def _commit(self, entry: LoggedCommit, files: dict[str, Authors]) -> None:
        name, step = entry.event.name, (entry.event.previous, entry.event.commit)
        self._positions.setdefault((name, entry.event.previous), self._position)
        self._position += 1
        for file, authors in files.items():
            change = Change(name, file, authors, step)
            self._push(change, step, entry.kept)
            self._changes[name, entry.event.commit, file] = change
            for execution in change.suspects:
                self._of_execution[execution].append(change)
            if not authors and change.below:
                change.below.fixes.append(change)
        self._arrive(name, entry.event.commit)

    def _move(self, entry: LoggedMove, listed: _Listing | None) -> None:
        name, commit, tops = entry.rollback.worktree, entry.rollback.commit, self._tops[entry.rollback.worktree]
        if listed is None:
            position = self._positions.get((name, commit), self._position)
            for file in list(tops):
                while file in tops and tops[file].position > position:
                    self._pop(tops[file])
        else:
            self._position += 1
            reverted = set(self._listed(name, listed.reverted))
            for file in {change.file for change in reverted}:
                while tops.get(file) in reverted:
                    self._pop(tops[file])
            for change in self._listed(name, listed.restored):
                self._push(change, (self._tips[name], commit), entry.kept)
        self._arrive(name, commit)

    def _listed(self, worktree: str, files: dict[str, list[str]]) -> Iterator[Change]:
        for commit, names in files.items():
            yield from filter(None, (self._changes.get((worktree, commit, file)) for file in names))

    def _push(self, change: Change, step: tuple[str, str], context: Kept) -> None:
        tops = self._tops[change.worktree]
        change.applied, change.position, change.context = step, self._position, context
        change.below, tops[change.file] = tops.get(change.file), change

    def _pop(self, change: Change) -> None:
        change.applied, tops = None, self._tops[change.worktree]
        if change.below:
            tops[change.file] = change.below
        else:
            del tops[change.file]

    def _arrive(self, worktree: str, commit: str) -> None:
        self._tips[worktree], self._positions[worktree, commit] = commit, self._position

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

    def to_restore(self, executions: Kept) -> list[Change]:
        """List the reverted changes of those executions, with a person's fixes to them, oldest first."""
        missing = [each for each in self.changes_of(executions) if not each.applied]
        for change in missing:  # the list grows, since a fix can have a fix
            missing += (fix for fix in change.fixes if not fix.applied)
        return sorted(missing, key=lambda each: (each.position, each.file))

    def writers_of(self, changes: Iterable[Change]) -> set[Execution]:
        """Return the executions whose changes to the same files are in place now."""
        tops = {self._tops[each.worktree].get(each.file) for each in changes}
        return {author for top in tops for change in _from_top(top) for author in change.suspects}

    def objection(self, executions: Kept, kept: Kept, revision: int) -> Cause | None:
        """Return why those executions cannot be kept: a file of theirs also has work that has to be reverted.

        The cause is `outdated` for a command that only may have written the file. It is repeated to make sure.
        """
        queue, seen, checked = list(executions), set(executions), set[Change]()
        cause: Cause | None = None
        for execution in queue:
            for own in self._of_execution.get(execution, ()):
                is_sure = own.is_surely_by(executions if execution in executions else {execution})
                if execution.operation.is_agent and not is_sure:
                    continue
                for change in _from_top(own) if own.applied else [own]:
                    if change in checked or change in self._confirmed:
                        break
                    if not _may_stay(change, own.context, kept, revision, is_agent=execution.operation.is_agent):
                        if is_sure:
                            return "rolled_back"
                        cause = "outdated"
                        break
                    if is_sure:
                        checked.add(change)
                    # What it rests on may be kept only until its own turn comes.
                    unseen = [each for each in change.suspects - seen if each in kept]
                    seen.update(unseen)
                    queue += unseen
        if cause is None:
            self._confirmed |= {each for each in checked if each.suspects <= kept}
        return cause


def _may_stay(change: Change, context: Kept, kept: Kept, revision: int, *, is_agent: bool) -> bool:
    """Tell whether a change that an execution shares or rests on is no reason to run that again."""

    def is_accounted_for(group: Iterable[Execution]) -> bool:
        gone = [each for each in group if each in context and each not in kept]
        if any(each.operation.is_agent and each in kept for each in group):
            return True
        # With no edit, a branch that is further behind will ask for such an agent.
        return all(is_agent and each.operation.is_agent and revision in each.revisions for each in gone)

    return all(map(is_accounted_for, change.authors))


def _from_top(change: Change | None) -> Iterator[Change]:
    while change:
        yield change
        change = change.below
