"""The methods that start or resume a run, preview that, or wait for its result."""

from typing import Literal

from piewf_protocol.base import Dialect, Json, QueueName
from piewf_protocol.methods.base import Context, Method, Name, RunId
from piewf_protocol.results import Checked, Plan, RunResult


class Start(Method[RunResult], frozen=True, kw_only=True):
    """The parameters shared by the methods that start or resume a run."""

    foreground: bool | None = None
    """By default a launch is in the background, and a retry or a resume keeps the run's earlier mode."""
    wait: bool | None = None
    """Whether to return only once the run is inactive. This is the default for a run in the foreground."""
    auto_approve: bool = False
    """Approve every checkpoint and a raised budget, and take the first choice of every question that has some."""
    context: Context = Context()


class Launch(Start, frozen=True, kw_only=True):
    """Start a run of `script` or `scriptPath`. A launch that is refused creates no run."""

    method = "workflow"
    name: str | None = None
    default_name: str | None = None
    """The name to use if there is no `name`, and none in the `meta` of a script in Claude Code's dialect."""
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
    """Replaces a graph's own goal. A graph's inputs are given as `args`."""
    dry_run: bool = False
    """Simulate every agent, command and question."""
    retro: bool = False
    """Have an agent write a retrospective when the run ends."""
    sandbox: Literal["local", "bubblewrap"] | None = None
    """The sandbox for its commands and agents. By default it is a graph's `run.sandbox.provider`, or else `local`."""
    network: bool | None = None
    """Whether they may use the network. Only `bubblewrap` can deny it."""
    dialect: Dialect | None = None
    """By default it is detected from the script and its path."""
    on: QueueName | None = None
    """The queue of the remote workers that are to run its agents and commands."""


class Retry(Start, frozen=True, kw_only=True):
    """Start a linked run that reuses what an ended one completed, with another script if one is given."""

    method = "retry"
    run_id: RunId
    expected_state: str | None = None
    script: str | None = None
    script_path: str | None = None
    rerun: list[str] = []
    """The operations to run again, each named by its path, its scope's path or its label."""
    idempotency_key: Name | None = None
    by_person: bool = False
    """Whether the user asks, who may retry any ended run. A session's model may retry only a failed one."""


class Fork(Start, frozen=True, kw_only=True):
    """Start a run that continues from a point in another, in copies of its worktrees as they were then."""

    method = "fork"
    run_id: RunId
    at: int | str
    """The last event to keep, or the node, operation or scope to continue after. `@N` picks the Nth of that name."""
    script: str | None = None
    script_path: str | None = None
    idempotency_key: Name | None = None


class PlanRetry(Method[Plan], frozen=True, kw_only=True):
    """Report what a retry would reuse and what it would run, without starting it."""

    method = "plan"
    run_id: RunId
    script: str | None = None
    script_path: str | None = None
    rerun: list[str] = []
    context: Context = Context()


class Resume(Start, frozen=True, kw_only=True):
    """Continue a run that is paused, interrupted or out of budget. A `budget` that raises a limit needs approval."""

    method = "resume"
    run_id: RunId
    expected_state: str | None = None
    budget: Json = None
    """Changes to the budget. A limit that is left out stays, and null removes one."""


class Check(Method[Checked], frozen=True, kw_only=True):
    """Validate a script or a graph as a launch would, without running it."""

    method = "check"
    script: str | None = None
    script_path: str | None = None
    args: Json = None
    goal: str | None = None
    dialect: Dialect | None = None
    context: Context = Context()


class RunSubagent(Start, frozen=True, kw_only=True):
    """Start a run of one agent. It is refused if the session already has `concurrency` subagents active."""

    method = "subagent.run"
    prompt: str
    options: dict[str, Json] = {}
    """As for `agent()`."""
    worktree: str | None = None
    idempotency_key: Name | None = None


class RetrySubagent(Start, frozen=True, kw_only=True):
    """Start a new subagent with the task of a failed or stopped one."""

    method = "subagent.retry"
    run_id: RunId
    idempotency_key: Name | None = None


class Land(Start, frozen=True, kw_only=True):
    """Start a run that lands an ended run's worktrees, one after another. It fails unless all of them land."""

    method = "land"
    run_id: RunId
    worktrees: list[str] = []
    """Their names, in the order to land them in. By default, all that have changes."""
    onto: str | None = None
    """The target branch. By default it is the branch of the launch."""
    check: str | None = None
    """The command that must pass on each commit. By default it is the `landCheck` setting."""
    resolve: bool = False
    """Have an agent mend a conflict or a failing check."""
    budget: Json = None
    keep_commits: bool = False
    """Land a commit for each step, and not one for each worktree."""
    message: str | None = None
    pr: bool = False
    """Open a pull request for each, and leave the target where it is."""
    always: bool = False
    """With `pr`, let the project's graphs that have `run.pull_request` open their own from now on."""
    idempotency_key: Name | None = None


class Wait(Method[RunResult], frozen=True, kw_only=True):
    """Wait until the run ends, is interrupted or runs out of budget, and return its result."""

    method = "wait"
    run_id: RunId
