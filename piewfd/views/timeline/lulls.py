"""The times at which a run did no work."""

from msgspec.structs import replace

from piewf_protocol.events import Event, RunRecovered
from piewf_protocol.states import ENDED
from piewf_protocol.timeline import Lull
from piewfd.model.state import RunState
from piewfd.views.timeline.recency import Recency


class IdlePeriods(Recency[int, Lull]):
    _current: Lull | None = None

    def note(self, event: Event, run: RunState, last_alive: int) -> None:
        """`run` has the event, and `last_alive` is when it had the one before."""
        if isinstance(event, RunRecovered) and not self._current:
            self._begin(event.seq, last_alive)
        is_idle = not run.is_working and run.state not in ENDED
        if is_idle and not self._current:
            self._begin(event.seq, event.at)
        elif self._current and not is_idle:
            self.put(self._current.seq, replace(self._current, until=event.at), event.seq)
            self._current = None

    def _begin(self, seq: int, since: int) -> None:
        self._current = Lull(seq, since)
        self.put(seq, self._current, seq)
