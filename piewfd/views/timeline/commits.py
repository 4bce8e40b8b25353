"""Whose work each commit holds. A script commits after an operation, and a graph after a whole stage."""

from dataclasses import dataclass, field

from piewf_protocol.events import Payload, StageStarted
from piewf_protocol.scope import Scope
from piewfd.views.dump.names import line_of
from piewfd.views.timeline.lanes import Track


@dataclass
class _Author:
    node: str
    """As `diff` names it."""
    tracks: list[Track] = field(default_factory=list)


class Commits:
    def __init__(self) -> None:
        self.changes: dict[str, list[Payload]] = {}
        """Those of each `worktree.committed`, by node."""
        self._stages: dict[Scope, _Author] = {}

    def begin(self, stage: StageStarted) -> None:
        self._stages[stage.scope] = _Author(f"{'/'.join(line_of(stage.scope))}@{stage.visit}")

    def enlist(self, track: Track) -> None:
        if stage := self._stages.get(track.operation.request.scope):
            stage.tracks.append(track)

    def credit(self, scope: Scope, track: Track | None, changes: list[Payload]) -> list[Track]:
        """For an operation that has ended with those changes. Gives the tracks that have a diff now."""
        author = self._stages.get(scope) or (track and _Author(track.operation.path, [track]))
        if not author:
            return []
        self.changes.setdefault(author.node, []).extend(changes)
        for each in author.tracks:
            each.change = author.node
        return author.tracks
