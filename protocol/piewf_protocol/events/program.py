"""Markers: the events that a program emits besides its calls, such as scopes, phases, logs and a graph's stages."""

from typing import Literal

from msgspec import field

from piewf_protocol.errors import Failure
from piewf_protocol.events.base import BaseEvent, Payload
from piewf_protocol.graph import EdgeReason, FailureClass, NodeType, StageFailure, StageStatus
from piewf_protocol.scope import Scope


class Marker(BaseEvent, frozen=True, kw_only=True):
    emitter: str | None = field(default=None, name="speaker")
    """The path of the function that emits it, which numbers its own frames. None for the run's program."""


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
    """The path of the operation that failed, if the failure is an operation's."""
    item: str | None = None
    """The array item that it ended, as in `pipeline-1/3`."""


class StageEvent(Marker, frozen=True, kw_only=True):
    """An event of a stage: one visit to a graph's node. Its operations are those requested in exactly its scope."""

    scope: Scope
    """It ends in the node's frame. Only a stage with no other node's frame in it changes the run's context."""


class StageStarted(StageEvent, frozen=True, kw_only=True, tag="stage.started"):
    visit: int
    """Counts the stages of that node from 1, through restarts."""
    label: str
    handler: NodeType
    mode: Literal["agent", "prompt", "cli"] | None = None
    """How it asks a model, if it does."""
    provider: str | None = None
    model: str | None = None
    """These two are for the `cli` mode, whose operation is a command. An agent's are in `agent.prepared`."""
    context: dict[str, Payload] = {}
    """The context's keys that change. Other stage events also hold only those."""


class StageRetrying(StageEvent, frozen=True, kw_only=True, tag="stage.retrying"):
    attempt: int
    """The number of the attempt that failed, from 1."""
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
    """The changes that follow from those, such as `outcome`."""


class EdgeSelected(StageEvent, frozen=True, kw_only=True, tag="edge.selected"):
    """The stage's files are committed, and the next node is chosen."""

    target: str | None
    """The next node, or None if no edge can be taken."""
    reason: EdgeReason | None = None
    commit: str | None = None
    restart: bool = False
    """The loop restarts: the context, outcomes, completed nodes and retry counts are emptied."""
    repeats: int = 0
    """For a restart after a failure, the count of that signature among restarts."""
