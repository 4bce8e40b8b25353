"""A run's state as far as its log is on disk. A session is told only of this, and a slow one costs the run nothing."""

from pathlib import Path

from piewf_protocol.events import RunCreated
from piewf_protocol.session import Lifecycle
from piewfd.model.state import RunState
from piewfd.store.layout import LOG
from piewfd.store.logfile import Reader
from piewfd.views.notices import lifecycle


class LogFollower:
    state: RunState

    def __init__(self, directory: Path, since: int) -> None:
        """The events up to `since` are old: they are folded in silence."""
        self.directory = directory
        self._reader = Reader(directory / LOG)
        self._since = since

    @property
    def offset(self) -> int:
        return self._reader.offset

    def catch_up(self, stored_size: int | None) -> list[Lifecycle]:
        """Blocks."""
        said = []
        for event, _ in self._reader.read(stored_size):
            if isinstance(event, RunCreated):
                self.state = RunState.of(event)
                said += [] if self._since else [lifecycle.started(self.state, self.directory)]
            elif event.seq > self._since:
                said += lifecycle.apply_aloud(self.state, event, self.directory)
            else:
                self.state.apply(event)
        return [] if self.state.created.subagent else said
