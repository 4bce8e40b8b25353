"""The methods. Each is one struct: its fields are the parameters, and its type argument is the result."""

from typing import Annotated, ClassVar, Generic, Literal, TypeVar

from msgspec import Meta

from piewf_protocol.actions import OfferedActions
from piewf_protocol.base import Json, Message
from piewf_protocol.catalog import Aliases, Catalog
from piewf_protocol.doctor import Report
from piewf_protocol.governor import Providers, UsageReport
from piewf_protocol.results import (
    AgentStatus,
    Checked,
    DaemonInfo,
    Deletion,
    Delivered,
    Diff,
    Drawing,
    Dumped,
    Plan,
    Responded,
    RunResult,
    Status,
    Stopped,
    Summary,
    Taken,
)
from piewf_protocol.settings import SessionTools
from piewf_protocol.terminal import Attached, Pane
from piewf_protocol.tree import Artifact, ArtifactKind, Tree

Result = TypeVar("Result")
RunId = Annotated[str, Meta(description="A run's ID, or a prefix that only one run has.")]
Name = Annotated[str, Meta(min_length=1, max_length=200)]


class Method(Message, Generic[Result], frozen=True, kw_only=True, forbid_unknown_fields=True):
    method: ClassVar[str]


class Context(Message, frozen=True, forbid_unknown_fields=True):
    """Who is asking. A missing `cwd` or `env` is read from the calling process, never taken from the daemon."""

    cwd: str | None = None
    env: dict[str, str] | None = None
    session_id: Name | None = None
    """The Pi session, if the caller is one. It can then act only on that session's runs."""
    trusted: bool | None = None
    """Whether the project's own settings and extensions may be used. Unset, Pi decides."""
    model: str | None = None
    """The default for agents, as `provider/id:thinking`. Unset, Pi's own."""
    tools: SessionTools | None = None
    extensions: list[str] = []
    """The real paths of Pi extensions to load beside those that Pi finds. `!PATH` leaves one of those out."""

    def __repr__(self) -> str:
        return f"Context(cwd={self.cwd!r}, ...)"  # the environment holds secrets


class Hello(Method[DaemonInfo], frozen=True, kw_only=True):
    """Describe the daemon. Optional; given a `protocol`, it fails if the two sides cannot work together."""

    method = "hello"
    protocol: int | None = None
    version: str | None = None


class Discover(Method[dict[str, Json]], frozen=True, kw_only=True):
    """Return the OpenRPC document of these methods."""

    method = "rpc.discover"


class Start(Method[RunResult], frozen=True, kw_only=True):
    """What the methods that set a run going have in common."""

    foreground: bool | None = None
    """By default a launch is in the background, and a retry or a resume is as the run was before."""
    wait: bool | None = None
    """Whether to answer only once the run is at rest. By default, a run in the foreground does."""
    auto_approve: bool = False
    """Approve every checkpoint and a raised budget, and take the first choice of every question that has some."""
    context: Context = Context()


class Launch(Start, frozen=True, kw_only=True):
    """Start a run of `script` or `scriptPath`. A launch that is refused creates no run."""

    method = "workflow"
    name: str
    description: str | None = None
    script: str | None = None
    script_path: str | None = None
    args: Json = None
    concurrency: int | None = None
    budget: Json = None
    parent_run_id: RunId | None = None
    """An ended run of the same folder, whose worktrees this one uses where their names match."""
    idempotency_key: Name | None = None
    """A second launch with the same key returns the first one's run."""
    goal: str | None = None
    """For a graph, in place of its own. Its `args` are its inputs."""
    dry_run: bool = False
    """Simulate every agent, command and question."""
    retro: bool = False
    """Have an agent look back on the run as it ends."""
    sandbox: Literal["local", "bubblewrap"] | None = None
    """What confines its commands and agents. By default a graph's `run.sandbox.provider`, or else `local`."""
    network: bool | None = None
    """Whether they have the network, which only `bubblewrap` can take away."""


class Retry(Start, frozen=True, kw_only=True):
    """Start a linked run that reuses what an ended one completed, with another script if one is given."""

    method = "retry"
    run_id: RunId
    expected_state: str | None = None
    script: str | None = None
    script_path: str | None = None
    rerun: list[str] = []
    """Operations to run anew: each by its path, its scope's path or its label."""
    idempotency_key: Name | None = None
    by_person: bool = False
    """A session's model may retry only a failure. Its person may retry any ended run, as a caller without one may."""


class Fork(Start, frozen=True, kw_only=True):
    """Start a run that goes on from a point in another, in copies of its worktrees as they were then."""

    method = "fork"
    run_id: RunId
    at: int | str
    """The last event to keep; or the node, operation or scope to go on after, with `@N` for the Nth of that name."""
    script: str | None = None
    script_path: str | None = None
    idempotency_key: Name | None = None


class PlanRetry(Method[Plan], frozen=True, kw_only=True):
    """Say what that retry would reuse and what it would run, and do nothing."""

    method = "plan"
    run_id: RunId
    script: str | None = None
    script_path: str | None = None
    rerun: list[str] = []
    context: Context = Context()


class Resume(Start, frozen=True, kw_only=True):
    """Go on with a run that is paused, interrupted or out of budget. A `budget` that raises a limit is a proposal."""

    method = "resume"
    run_id: RunId
    expected_state: str | None = None
    budget: Json = None
    """A patch: what it leaves out stays, and null removes a limit."""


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
    """Let a run's operations in flight finish, and start no more until it is resumed."""

    method = "pause"
    run_id: RunId
    context: Context = Context()


class Steer(Method[AgentStatus], frozen=True, kw_only=True):
    """Give an agent text to read before its next turn. `agent` is its number, ID, path or label."""

    method = "steer"
    run_id: RunId
    agent: str
    text: Annotated[str, Meta(min_length=1, max_length=65536)]
    context: Context = Context()


class Restart(Method[AgentStatus], frozen=True, kw_only=True):
    """Cut off what a hung agent is doing, and have it go on from its last finished turn."""

    method = "restart"
    run_id: RunId
    agent: str
    context: Context = Context()


class Attach(Method[Attached], frozen=True, kw_only=True):
    """Move an agent to the caller's terminal at its next turn boundary, and answer when the run has it back.

    An `attach.open` notification gives the Pi to run there. Hanging up gives the agent back too.
    An agent that is not going is answered with a `copy` to look at.
    """

    method = "attach"
    run_id: RunId
    agent: str = ""
    """It may be left out if there is only one, or only one that is unfinished."""
    context: Context = Context()


class AttachInPane(Method[Pane], frozen=True, kw_only=True):
    """Run `piewfctl attach` in a new pane of the tmux or Herdr that the caller is in."""

    method = "attach.pane"
    run_id: RunId
    agent: str = ""
    context: Context = Context()


class Delete(Method[Deletion], frozen=True, kw_only=True):
    """Delete an ended run with its worktrees and branches. `force` also drops work that exists nowhere else."""

    method = "delete"
    run_id: RunId
    force: bool = False
    context: Context = Context()


class Cleanup(Method[list[Deletion]], frozen=True, kw_only=True):
    """Delete the old, ended runs of the caller's folder, sparing those that `delete` would refuse."""

    method = "cleanup"
    older_than_days: Annotated[int, Meta(ge=0, le=10**6)] = 90
    dry_run: bool = True
    context: Context = Context()


class Check(Method[Checked], frozen=True, kw_only=True):
    """Find what would refuse a launch, and run nothing."""

    method = "check"
    script: str | None = None
    script_path: str | None = None
    args: Json = None
    goal: str | None = None
    context: Context = Context()


class GetStatus(Method[Status], frozen=True, kw_only=True):
    """Summarise one run and its agents. A Pi session sees its own runs, and those of its folder."""

    method = "status"
    run_id: RunId
    context: Context = Context()


class GetTree(Method[Tree], frozen=True, kw_only=True):
    """Give a run's phases, scopes and operations; with `limit`, so many of the busiest and newest, in brief."""

    method = "tree"
    run_id: RunId
    limit: Annotated[int, Meta(ge=0)] | None = None


class Draw(Method[Drawing], frozen=True, kw_only=True):
    """Give DOT text for Graphviz: of a run, coloured by state, or of the graph in `script` or `scriptPath`."""

    method = "graph"
    run_id: RunId | None = None
    script: str | None = None
    script_path: str | None = None
    args: Json = None
    context: Context = Context()


class Dump(Method[Dumped], frozen=True, kw_only=True):
    """Write a run's directory, from its log alone, into `output`: the absolute path of a new or empty folder."""

    method = "dump"
    run_id: RunId
    output: str
    at: int | None = None
    """The `seq` of the last event to go by."""


class GetDiff(Method[Diff], frozen=True, kw_only=True):
    """Give what a run, with those that it builds on, has committed; or only what `node` has, named as for `fork`."""

    method = "diff"
    run_id: RunId
    node: str | None = None
    stat: bool = False
    """Leave the patches out."""
    context: Context = Context()


class GetArtifact(Method[Artifact], frozen=True, kw_only=True):
    """Give a text to read: one of the operation at `path`, or else the run's own script or result."""

    method = "artifact"
    run_id: RunId
    kind: ArtifactKind
    path: str | None = None


class GetTranscript(Method[Artifact], frozen=True, kw_only=True):
    """Give the conversation in a Pi session file, as Markdown. `file` is an absolute path."""

    method = "transcript"
    file: str


class List(Method[list[Summary]], frozen=True, kw_only=True):
    """List runs, newest first: those launched in or below `cwd`, else all. `limit` hides only ended ones."""

    method = "list"
    cwd: str | None = None
    limit: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    session_id: Name | None = None
    """Only that Pi session's."""


class Wait(Method[RunResult], frozen=True, kw_only=True):
    """Answer when the run is at rest."""

    method = "wait"
    run_id: RunId


class Stop(Method[Stopped], frozen=True, kw_only=True):
    """End a run and all its processes, and answer when they are gone."""

    method = "stop"
    run_id: RunId
    context: Context = Context()


class Subscribe(Method[Delivered], frozen=True, kw_only=True):
    """Send each event whose `seq` is above `after` as an `event` notification, then answer.

    With `follow`, new events are sent as they are stored, until the run is at rest.
    """

    method = "subscribe"
    run_id: RunId
    after: Annotated[int, Meta(ge=0)] = 0
    follow: bool = True


class GetCatalog(Method[Catalog], frozen=True, kw_only=True):
    """List the registered functions and model aliases that the caller's workflows can use, and their settings."""

    method = "catalog"
    context: Context = Context()


class Doctor(Method[Report], frozen=True, kw_only=True):
    """Report what a launch from the caller's folder would find, and what is wrong. No model is asked."""

    method = "doctor"
    agent_options: dict[str, Json] | None = None
    """Also prepare an agent with these options, and say what it would get."""
    prompt: str | None = None
    """That agent's task."""
    context: Context = Context()


class EditAliases(Method[Aliases], frozen=True, kw_only=True):
    """Give the model aliases that are in force, after making any `changes` to their file. Null removes one."""

    method = "aliases"
    changes: dict[str, str | None] = {}
    context: Context = Context()


class RunSubagent(Start, frozen=True, kw_only=True):
    """Start a run of one agent. It is refused if the session has as many going as the `concurrency` setting allows."""

    method = "subagent.run"
    prompt: str
    options: dict[str, Json] = {}
    """As for `agent()`."""
    worktree: str | None = None
    idempotency_key: Name | None = None


class RetrySubagent(Start, frozen=True, kw_only=True):
    """Give the task of a failed or stopped subagent to a new one."""

    method = "subagent.retry"
    run_id: RunId
    idempotency_key: Name | None = None


class ListActions(Method[OfferedActions], frozen=True, kw_only=True):
    """List the actions that extensions offer for the latest attempt of an agent, which is named as for `steer`."""

    method = "action.list"
    run_id: RunId
    agent: str
    context: Context = Context()


class RunAction(Method[None], frozen=True, kw_only=True):
    """Run one of those, and answer when it is over. Its `action.dialog` notifications carry the caller's own `key`."""

    method = "action.run"
    run_id: RunId
    agent: str
    action: str
    key: Name
    context: Context = Context()


class AnswerDialog(Method[Taken], frozen=True, kw_only=True):
    """Answer an `action.dialog`, by its number and on the same connection. Without a `value`, dismiss it."""

    method = "action.answer"
    key: Name
    dialog: int
    value: bool | str | None = None


class CancelAction(Method[Taken], frozen=True, kw_only=True):
    """Abort an action that this connection is running, as closing the connection would."""

    method = "action.cancel"
    key: Name


class GetProviders(Method[Providers], frozen=True, kw_only=True):
    """Return each provider's state, with the machine's ceilings and today's spend."""

    method = "providers"


class GetUsage(Method[UsageReport], frozen=True, kw_only=True):
    """Return what all runs have spent, deleted ones included, in so many days up to today."""

    method = "usage"
    days: Annotated[int, Meta(ge=1, le=36_500)] = 30


class Attend(Method[None], frozen=True, kw_only=True):
    """Send the `session.*` notifications of a Pi session's runs, for as long as the connection lasts.

    If a session is open twice, a run's news and tool calls go to the connection that last launched, retried, resumed,
    answered or awaited it, and else to the oldest.
    """

    method = "session.attend"
    session_id: Name
    cwd: str


class Acknowledge(Method[Taken], frozen=True, kw_only=True):
    """Say that the news of event `seq` is saved in its session; or, without one, that a run's end was mentioned."""

    method = "session.acknowledge"
    run_id: RunId
    seq: int | None = None


class Detach(Method[Taken], frozen=True, kw_only=True):
    """Move a run to the background, for its retries and resumes too."""

    method = "session.detach"
    run_id: RunId
    context: Context = Context()


class Reload(Method[None], frozen=True, kw_only=True):
    """Say that a session is about to hang up and attend again, so that its tool calls wait for it."""

    method = "session.reload"
    session_id: Name


class AnswerTool(Method[Taken], frozen=True, kw_only=True):
    """Give the value of a `session.callTool`, or its `error`. Once it is taken, it is on disk."""

    method = "session.answerTool"
    run_id: RunId
    path: str
    value: Json = None
    error: str | None = None


_KINDS: list[type[Method[Json]]] = [*Start.__subclasses__(), *Method.__subclasses__()]
METHODS = {kind.method: kind for kind in _KINDS if kind is not Start}


def result_type(kind: type[Method[Result]]) -> type[Result]:
    declared: type[Result] = kind.__orig_bases__[0].__args__[0]  # type: ignore[attr-defined]
    return declared
