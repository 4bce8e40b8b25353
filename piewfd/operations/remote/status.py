"""What Temporal can tell of a trip, in terms that need none of its library."""

from typing import Literal, NamedTuple

from piewf_protocol.errors import Failure
from piewfd.operations.remote.wire import Heartbeat


class ActivityStatus(NamedTuple):
    state: Literal["unknown", "queued", "taken", "over", "lost", "unclaimed"]
    """One that is `unknown` was never started, or ended so long ago that the server has forgotten it."""
    worker: str | None = None
    heartbeat: Heartbeat = Heartbeat()
    failure: Failure | None = None

    @property
    def is_going(self) -> bool:
        return self.state in ("queued", "taken")


class Unreachable(Exception):
    """The server does not answer, or refuses us."""

    def __str__(self) -> str:
        """The library wraps a cause in layers of Rust's debug output."""
        said = super().__str__()
        return (said.rsplit('"', 2)[1] if said.endswith(")") and said.count('"') > 1 else said)[:300]
