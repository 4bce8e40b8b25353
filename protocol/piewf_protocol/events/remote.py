"""An operation's trips to remote workers. What it does there is told by the same events as anywhere else."""

from typing import Literal

from piewf_protocol.events.agents import (
    AgentContinued,
    AgentDeferred,
    AgentFailedOver,
    AgentOpened,
    AgentPrepared,
    AgentPrompted,
    AgentRefused,
    AgentReplied,
    AgentRetrying,
    AgentSetUp,
    AgentSpent,
    AgentStarted,
    AgentTurnEnded,
    ToolEnded,
    ToolStarted,
)
from piewf_protocol.events.base import OperationEvent
from piewf_protocol.events.operations import ShellCut, ShellExited, ShellStarted

BlockedReason = Literal["no_worker", "no_server", "no_remote", "worker_waits"]

Relayed = (
    ShellStarted
    | ShellExited
    | ShellCut
    | AgentPrepared
    | AgentStarted
    | AgentSetUp
    | AgentOpened
    | AgentPrompted
    | AgentReplied
    | AgentSpent
    | ToolStarted
    | ToolEnded
    | AgentContinued
    | AgentRefused
    | AgentDeferred
    | AgentFailedOver
    | AgentTurnEnded
    | AgentRetrying
)
"""During a trip only the worker gives rise to these, so their number in the log says how far it has been heard."""


class RemoteDispatched(OperationEvent, frozen=True, kw_only=True, tag="remote.dispatched"):
    """Begins a trip, which lasts until `remote.returned` or the operation's outcome. It outlasts a daemon."""

    queue: str
    id: str
    """Of the activity in Temporal, and the end of the ref's name."""
    address: str
    remote: str
    worktree: str
    """The one that its files come from, and go back to."""
    commit: str
    """Holds the order. Its parent holds the files."""


class RemoteTaken(OperationEvent, frozen=True, kw_only=True, tag="remote.taken"):
    """A worker has it. This is logged again by a daemon that finds it there after a restart."""

    worker: str


class RemoteBlocked(OperationEvent, frozen=True, kw_only=True, tag="remote.hindered"):
    """What the trip now waits for. With no `cause`, that is over."""

    cause: BlockedReason | None = None
    message: str = ""


class RemoteReturned(OperationEvent, frozen=True, kw_only=True, tag="remote.returned"):
    """The trip is over with no outcome. The next goes on from what this one saved."""

    reason: Literal["lost", "unclaimed", "given_back", "recalled"]
