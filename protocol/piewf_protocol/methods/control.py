"""The methods that act on a run or on one of its agents, and those through which a Pi session serves its runs."""

from typing import Annotated

from msgspec import Meta

from piewf_protocol.actions import OfferedActions
from piewf_protocol.base import Json
from piewf_protocol.methods.base import Context, Method, Name, RunId
from piewf_protocol.results import Accepted, AgentStatus, Deletion, Dropped, Responded, RunResult, Stopped
from piewf_protocol.terminal import Attached, Pane


class Respond(Method[Responded], frozen=True, kw_only=True):
    """Answer a budget proposal or a checkpoint with `approved`, or a question with `text`."""

    method = "respond"
    run_id: RunId
    proposal_id: str | None = None
    name: str | None = None
    approved: bool | None = None
    text: Annotated[str, Meta(max_length=2**20)] | None = None
    context: Context = Context()


class Pause(Method[RunResult], frozen=True, kw_only=True):
    """Let a run's current operations finish, and start no more until it is resumed."""

    method = "pause"
    run_id: RunId
    context: Context = Context()


class Stop(Method[Stopped], frozen=True, kw_only=True):
    """End a run and all its processes, and return when they are gone."""

    method = "stop"
    run_id: RunId
    context: Context = Context()


class Steer(Method[AgentStatus], frozen=True, kw_only=True):
    """Send an agent text to read before its next turn. `agent` is its number, ID, path or label."""

    method = "steer"
    run_id: RunId
    agent: str
    text: Annotated[str, Meta(min_length=1, max_length=65536)]
    context: Context = Context()


class Restart(Method[AgentStatus], frozen=True, kw_only=True):
    """Interrupt a hung agent, and make it continue from its last finished turn."""

    method = "restart"
    run_id: RunId
    agent: str
    context: Context = Context()


class Attach(Method[Attached], frozen=True, kw_only=True):
    """Move an agent to the caller's terminal at its next turn boundary, and return when it is back in the run.

    An `attach.open` notification has the Pi command to run there. Closing the connection returns the agent too. For an
    agent that is not active, the result has a `copy` of its session to inspect.
    """

    method = "attach"
    run_id: RunId
    agent: str = ""
    """This may be left out if the run has only one agent, or only one that is unfinished."""
    context: Context = Context()


class AttachInPane(Method[Pane], frozen=True, kw_only=True):
    """Run `piewfctl attach` in a new pane of the tmux or Herdr that the caller is in."""

    method = "attach.pane"
    run_id: RunId
    agent: str = ""
    context: Context = Context()


class Delete(Method[Deletion], frozen=True, kw_only=True):
    """Delete an ended run with its worktrees and branches. `force` also deletes work that exists nowhere else."""

    method = "delete"
    run_id: RunId
    force: bool = False
    context: Context = Context()


class Drop(Method[list[Dropped]], frozen=True, kw_only=True):
    """Remove an ended run's worktrees and branches, and keep its log. `force` also drops what the log lacks."""

    method = "drop"
    run_id: RunId
    worktrees: list[str] = []
    """Their names. By default, all of them."""
    force: bool = False
    context: Context = Context()


class Cleanup(Method[list[Deletion]], frozen=True, kw_only=True):
    """Delete the old, ended runs of the caller's folder, except those that `delete` would refuse."""

    method = "cleanup"
    older_than_days: Annotated[int, Meta(ge=0, le=10**6)] = 90
    dry_run: bool = True
    context: Context = Context()


class ListActions(Method[OfferedActions], frozen=True, kw_only=True):
    """List the actions that extensions offer for the latest attempt of an agent, which is named as for `steer`."""

    method = "action.list"
    run_id: RunId
    agent: str
    context: Context = Context()


class RunAction(Method[None], frozen=True, kw_only=True):
    """Run a listed action, and return when it ends. Its `action.dialog` notifications carry the caller's `key`."""

    method = "action.run"
    run_id: RunId
    agent: str
    action: str
    key: Name
    context: Context = Context()


class AnswerDialog(Method[Accepted], frozen=True, kw_only=True):
    """Answer an `action.dialog`, by its number and on the same connection. Without a `value`, dismiss it."""

    method = "action.answer"
    key: Name
    dialog: int
    value: bool | str | None = None


class CancelAction(Method[Accepted], frozen=True, kw_only=True):
    """Abort an action that this connection is running, as closing the connection would."""

    method = "action.cancel"
    key: Name


class Attend(Method[None], frozen=True, kw_only=True):
    """Subscribe to the `session.*` notifications of a Pi session's runs, for as long as the connection lasts.

    If a session is open twice, a run's outcome, questions and tool calls go to the connection that last launched,
    retried, resumed, answered or awaited it, or else to the oldest.
    """

    method = "session.attend"
    session_id: Name
    cwd: str


class Acknowledge(Method[Accepted], frozen=True, kw_only=True):
    """Record that the session has saved the notice of event `seq` or, without it, that the user knows of the end."""

    method = "session.acknowledge"
    run_id: RunId
    seq: int | None = None


class Detach(Method[Accepted], frozen=True, kw_only=True):
    """Move a run to the background, for its retries and resumes too."""

    method = "session.detach"
    run_id: RunId
    context: Context = Context()


class Reload(Method[None], frozen=True, kw_only=True):
    """Announce that a session is about to disconnect and reconnect, so that its tool calls wait for it."""

    method = "session.reload"
    session_id: Name


class AnswerTool(Method[Accepted], frozen=True, kw_only=True):
    """Deliver the value of a `session.callTool`, or its `error`. If the result is `taken`, it is on disk."""

    method = "session.answerTool"
    run_id: RunId
    path: str
    value: Json = None
    error: str | None = None
