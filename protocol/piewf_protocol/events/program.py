"""What the program says."""

from typing import Literal

from msgspec import field

from piewf_protocol.errors import Failure
from piewf_protocol.events.base import BaseEvent, Payload
from piewf_protocol.graph import Handler
from piewf_protocol.scope import Scope
from piewf_protocol.stages import EdgeReason, FailureClass, StageFailure, StageStatus


class Marker(BaseEvent, frozen=True, kw_only=True):
    emitter: str | None = field(default=None, name="speaker")
    """The path of the function that says it, which counts its frames by itself. None for the run's own program."""


class ScopeEntered(Marker, frozen=True, kw_only=True, tag="scope.entered"):
    scope: Scope
    frame: int
    """Counts the run's scopes from 1, which tells apart two that have one path. The top is 0."""
    parent: int = 0


class ScopeLeft(Marker, frozen=True, kw_only=True, tag="scope.left"):
    scope: Scope
    frame: int
    failed: bool = False


class PhaseEntered(Marker, frozen=True, kw_only=True, tag="phase.entered"):
    name: str


class Logged(Marker, frozen=True, kw_only=True, tag="program.logged"):
    message: str


class Nulled(Marker, frozen=True, kw_only=True, tag="program.nulled"):
    """The script was given `null` in place of this failure."""

    error: Failure
    failed_at: str | None = None
    """The path of the operation whose failure it is, if it is one's."""
    item: str | None = None
    """Which of an array's it ended, as in `pipeline-1/3`."""


class StageEvent(Marker, frozen=True, kw_only=True):
    """The stage's own operations are those that are requested in exactly its scope while it lasts."""

    scope: Scope
    """It ends in the node's frame. Only a stage with no other node's frame in it changes the run's context."""


class StageStarted(StageEvent, frozen=True, kw_only=True, tag="stage.started"):
    visit: int
    """Counts the stages of that node from 1, through restarts."""
    label: str
    handler: Handler
    mode: Literal["agent", "prompt", "cli"] | None = None
    """How it asks a model, if it does."""
    provider: str | None = None
    model: str | None = None
    """These two are for the `cli` mode, whose operation is a command. An agent's are in `agent.prepared`."""
    context: dict[str, Payload] = {}
    """Here and below: only the keys that change."""


class StageRetrying(StageEvent, frozen=True, kw_only=True, tag="stage.retrying"):
    attempt: int
    """The one that failed, from 1."""
    message: str
    failure_class: FailureClass


class StageFinished(StageEvent, frozen=True, kw_only=True, tag="stage.finished"):
    status: StageStatus
    preferred_label: str | None = None
    suggested_next_ids: list[str] = []
    jump_to_node: str | None = None
    notes: str | None = None
    failure: StageFailure | None = None
    repeats: int = 0
    """The breaker's count of that failure's signature, if it counts it."""
    updates: dict[str, Payload] = {}
    """The outcome's own changes to the context: `response.NODE`, `command.output`, `parallel.results` and so on."""
    context: dict[str, Payload] = {}
    """Those that follow from them, such as `outcome`."""


class EdgeSelected(StageEvent, frozen=True, kw_only=True, tag="edge.selected"):
    """The stage is checkpointed: its files are committed, and the way on is chosen."""

    target: str | None
    """None if there is no way on."""
    reason: EdgeReason | None = None
    commit: str | None = None
    restart: bool = False
    """The loop restarts: the context, outcomes, completed nodes and retry counts are emptied."""
    repeats: int = 0
    """For a restart after a failure, the count of that signature among restarts."""
