"""The methods that set a run going, say what that would do, or wait for its result."""

from typing import Literal

from piewf_protocol.base import Dialect, Json, Queue
from piewf_protocol.methods.base import Context, Method, Name, RunId
from piewf_protocol.results import (
    Checked,
    Plan,
    RunResult,
)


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
    name: str | None = None
    default_name: str | None = None
    """For want of a `name`, and of one in the `meta` of a script in Claude Code's dialect."""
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
    dialect: Dialect | None = None
    """By default the script and its path tell."""
    on: Queue | None = None
    """The queue of the remote workers that are to run its agents and commands."""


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


class Check(Method[Checked], frozen=True, kw_only=True):
    """Find what would refuse a launch, and run nothing."""

    method = "check"
    script: str | None = None
    script_path: str | None = None
    args: Json = None
    goal: str | None = None
    dialect: Dialect | None = None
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


class Wait(Method[RunResult], frozen=True, kw_only=True):
    """Answer when the run is at rest."""

    method = "wait"
    run_id: RunId
