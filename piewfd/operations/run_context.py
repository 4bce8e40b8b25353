"""What the services of one run share, such as its worktrees. Handlers never see it: they get an `OperationContext`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import anyio

from piewf_protocol.errors import Code
from piewf_protocol.events import OperationRequested, RunWarned
from piewf_protocol.graph import ShellCommand
from piewfd.model.state import RunState
from piewfd.operations.context import ToolHooks
from piewfd.operations.process_tags import git_tag_of
from piewfd.sandbox.confinement import DaemonPaths, SandboxPolicy
from piewfd.store.journal import Journal
from piewfd.system.processes import PROCESS_TAG
from piewfd.system.secrets import redact
from piewfd.workspaces.git import Git

_GRACE_SECONDS = 5


def _commit_subject(request: OperationRequested) -> str:
    return "Keep the remaining edits" if request.kind == "commit" else f"{request.kind}: {request.title}"


class StallLimit(NamedTuple):
    """How long a run's agents and commands may all be silent, and how it then fails."""

    ms: int
    code: Code
    setting: str
    """Where the limit was set, in words for the failure's message."""


@dataclass(frozen=True)
class RunPolicy:
    """What a program asks of its whole run, beyond the calls that it makes. Its language states this once."""

    tool_hooks: ToolHooks | None = None
    prepare_steps: Sequence[ShellCommand] = ()
    """Commands that make a new checkout fit to work in. A remote worker repeats them in each of its own."""
    prepared_worktree: str | None = None
    """The worktree in which the program itself first runs those steps."""
    stall_limit: StallLimit | None = None
    auto_approve: bool = False
    retro: bool = False
    commit_subject: Callable[[OperationRequested], str] = _commit_subject


class GracePeriod:
    """Shields blocks from the cancellation of a run, until a few seconds after that has begun."""

    def __init__(self) -> None:
        self._shields: set[anyio.CancelScope] = set()
        self._deadline = math.inf

    @contextmanager
    def shield(self) -> Iterator[None]:
        """Let the block finish through a stop or a shutdown, unless it hangs."""
        with anyio.CancelScope(shield=True, deadline=self._deadline) as shield:
            self._shields.add(shield)
            try:
                yield
            finally:
                self._shields.remove(shield)

    def begin(self) -> None:
        """Start the countdown, because the run's work is being cancelled."""
        self._deadline = anyio.current_time() + _GRACE_SECONDS
        for shield in self._shields:
            shield.deadline = self._deadline


@dataclass
class RunContext:
    """A run's state and log, and the environment that its processes start in."""

    state: RunState
    journal: Journal
    policy: RunPolicy
    daemon_paths: DaemonPaths
    env: Mapping[str, str] = field(repr=False)
    """The variables of whoever launched the run, or last resumed it."""
    grace: GracePeriod = field(default_factory=GracePeriod)

    @property
    def sandbox(self) -> SandboxPolicy:
        return SandboxPolicy.of(self.state.created, self.env, self.daemon_paths)

    @property
    def git_trace(self) -> Path:
        """The file in which git lists the run's commands in the launch folder. Their arguments may be secrets."""
        return self.daemon_paths.runtime / f"git-{self.state.run_id}"

    def git_in(self, folder: str) -> Git:
        """Return a runner of git commands in that folder, whose processes are tagged as this run's."""
        return Git(folder, {**self.env, PROCESS_TAG: git_tag_of(self.state)})

    def warn(self, message: str) -> None:
        """Log a warning with secrets redacted, unless the run has it already."""
        if (message := redact(message, self.env)) not in self.state.warnings:
            self.journal.append(RunWarned(message=message))
