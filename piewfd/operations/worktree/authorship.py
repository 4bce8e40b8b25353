"""Works out which operations wrote each file of a commit, in a worktree that several use at once. No I/O.

`write` and `edit` name their files. Any other file that changes between two snapshots was written by one or more of
the commands and tool calls that ran in between.
"""

import itertools
import os
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from piewf_protocol.events import Worktree
from piewfd.system.files import printable

Authors = tuple[tuple[str, ...], ...]
"""For each time that a file was seen to change, the paths of the operations that may have written it."""


def name_in(worktree: Worktree, file: str) -> str:
    """Return the name that a commit's listing has for the file at that absolute path."""
    return printable(os.path.relpath(file, worktree.root))


@dataclass
class _Activity:
    """A command or a tool call that may write."""

    operation: str
    file: str | None
    ended: int | None = None


@dataclass
class _Interval:
    """The time up to a snapshot, since the one before."""

    commit: str
    named: dict[str, list[str]] = field(default_factory=dict)
    unnamed: set[str] = field(default_factory=set)

    @property
    def operations(self) -> set[str]:
        return self.unnamed.union(*self.named.values())

    def authors_of(self, file: str) -> list[tuple[str, ...]]:
        if file in self.named:
            return [(each,) for each in self.named[file]]
        # With no command, a tool has written through a link, or under another spelling of the name.
        return [tuple(sorted(suspects))] if (suspects := self.unnamed or self.operations) else []


class Authorship:
    """The activity in one worktree since its last commit."""

    def __init__(self) -> None:
        self._clock = itertools.count()
        self._activities: dict[tuple[str, str], _Activity] = {}
        self._intervals: list[_Interval] = []

    def begin(self, operation: str, call: str = "", file: str | None = None) -> None:
        """Note the start of a command, or of a tool call. `file` is the only one that it writes, if that is known."""
        if ended := self._activities.pop((operation, call), None):  # a provider may give two calls one ID
            ended.ended = next(self._clock)
            self._activities[operation, f"{call} {ended.ended}"] = ended
        self._activities[operation, call] = _Activity(operation, file)

    def end(self, operation: str, call: str | None = None, *, failed: bool = False) -> None:
        """Note the end of a tool call or, with none, of all that the operation was doing."""
        for key in (
            [(operation, call)] if call is not None else [key for key in self._activities if key[0] == operation]
        ):
            if (activity := self._activities.get(key)) and activity.ended is None:
                activity.ended = next(self._clock)
                if failed and activity.file:
                    del self._activities[key]

    def is_unseen(self, besides: str) -> bool:
        """Tell whether a command of another operation may have written files since the last snapshot."""
        return any(each.file is None and each.operation != besides for each in self._activities.values())

    @property
    def operations(self) -> set[str]:
        """The operations that may have written since the last commit."""
        return {each.operation for each in self._activities.values()}.union(*(it.operations for it in self._intervals))

    def before_snapshot(self) -> int:
        return next(self._clock)

    def after_snapshot(self, commit: str, began: int) -> None:
        """End an interval. What was still running when the snapshot `began` counts for the next one too."""
        interval = _Interval(commit)
        for key, activity in list(self._activities.items()):
            if activity.file is None:
                interval.unnamed.add(activity.operation)
            else:  # to git, a file in a submodule is a change of that folder
                for name in (activity.file, *map(str, PurePosixPath(activity.file).parents[:-1])):
                    interval.named.setdefault(name, []).append(activity.operation)
            if activity.ended is not None and activity.ended < began:
                del self._activities[key]
        self._intervals.append(interval)

    def steps(self, tip: str) -> list[tuple[str, str]]:
        """List the commits before and after each interval."""
        return list(itertools.pairwise([tip, *(each.commit for each in self._intervals)]))

    def attribute(self, files: Iterable[str], changed: Sequence[Container[str]]) -> dict[Authors, list[str]]:
        """Group a commit's files by their authors, given what changed in each of the `steps`."""
        shares: dict[Authors, list[str]] = {}
        for file in files:
            seen = (each for each, names in zip(self._intervals, changed, strict=True) if file in names)
            authors = tuple(dict.fromkeys(group for interval in seen for group in interval.authors_of(file)))
            shares.setdefault(authors, []).append(file)
        return shares

    def committed(self) -> None:
        self._intervals.clear()
