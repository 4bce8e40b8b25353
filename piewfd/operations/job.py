"""What an operation is given to work with."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from piewf_protocol.base import Json
from piewf_protocol.budget import Dimension
from piewf_protocol.events import RunWarned, Worktree
from piewf_protocol.graph import ShellCommand
from piewf_protocol.host import ToolUse
from piewfd.model.operation import Operation
from piewfd.model.state import RunState
from piewfd.operations.agent.access import ModelAccess, Route
from piewfd.operations.agent.clock import Clock
from piewfd.operations.agent.terminal.visits import AttachRequests
from piewfd.operations.cancellation import Grace, Restarts
from piewfd.operations.process_tags import git_tag_of, process_tag_of
from piewfd.operations.unattended import unattended
from piewfd.sandbox.confinement import DaemonPaths, SandboxPolicy
from piewfd.store.journal import Journal
from piewfd.system.processes import PROCESS_TAG, Output, sweep
from piewfd.system.secrets import redact
from piewfd.workspaces.dependencies.environment import relocate
from piewfd.workspaces.git import Git, without_redirects
from piewfd.workspaces.sidecar import Sidecar


class OverBudget(Exception):
    """No outcome: the program never sees it, and the operation stays pending."""

    def __init__(self, dimensions: list[Dimension]) -> None:
        self.dimensions = dimensions


class Interrupted(Exception):
    """No outcome either: the whole run rests, for this reason, until a person resumes it."""


class Admission(Protocol):
    """The run's say in when work may go ahead."""

    def slot(self, operation: Operation, *, is_remote: bool = False) -> AbstractAsyncContextManager[None]:
        """Wait for the operation's turn, and hold it for the block. Turns come in the order of asking."""

    def access(self, job: "Job", routes: tuple[Route, ...]) -> ModelAccess:
        """For an agent that has its slot."""

    @property
    def is_over_cap(self) -> bool:
        """Whether the machine has spent all that it may today."""

    async def wait_out_cap(self) -> None:
        """For a remote agent, whose requests pass no governor here."""

    def allow_model_work(self, *, launch: bool) -> list[str]:
        """Raise `OverBudget`, or give the notes that an agent should have read by now."""

    async def budget_changed(self, operation: Operation) -> None:
        """Wait until an agent that the budget stopped may try again."""


class ToolHooks(Protocol):
    """The program's say in its agents' tool calls."""

    async def objection(self, job: "Job", use: ToolUse) -> str | None: ...


@dataclass
class Site:
    """What all the operations of one run share."""

    state: RunState
    journal: Journal
    admission: Admission
    env: Mapping[str, str] = field(repr=False)
    """The launcher's, or the last resumer's."""
    daemon_paths: DaemonPaths
    tool_hooks: ToolHooks | None = None
    preparation: list[ShellCommand] = field(default_factory=list)
    """A graph's prepare steps, which a remote worker repeats in each checkout."""
    outputs: dict[str, Output] = field(default_factory=dict)
    """Of the commands that are running. People can watch these, but they reach the log only when they are whole."""
    clocks: dict[str, Clock] = field(default_factory=dict)
    """Of the agents that have left their sessions to wait."""
    visits: AttachRequests = field(default_factory=AttachRequests)
    restarts: Restarts = field(default_factory=Restarts)
    grace: Grace = field(default_factory=Grace)

    @property
    def confinement(self) -> SandboxPolicy:
        return SandboxPolicy(self.state.created, self.env, self.daemon_paths)

    @property
    def git_trace(self) -> Path:
        """Where git lists the commands that the run gives it in the launch folder. Their arguments may be secrets."""
        return self.daemon_paths.runtime / f"git-{self.state.run_id}"

    def git_in(self, folder: str) -> Git:
        return Git(folder, {**self.env, PROCESS_TAG: git_tag_of(self.state)})

    def warn(self, message: str) -> None:
        if (message := redact(message, self.env)) not in self.state.warnings:
            self.journal.append(RunWarned(message=message))


@dataclass(frozen=True)
class Job:
    site: Site
    operation: Operation
    subject: str
    options: dict[str, Json] = field(repr=False)

    @property
    def path(self) -> str:
        return self.operation.path

    @property
    def worktree(self) -> Worktree | None:
        return None if self.operation.worktree is None else self.site.state.worktrees[self.operation.worktree]

    @property
    def cwd(self) -> str:
        return (self.worktree or self.site.state.created).cwd

    @property
    def is_saved_script(self) -> bool:
        """Whether it is a call of `workflow()`."""
        return self.operation.request.kind == "function" and "saved" in self.options

    @property
    def mark(self) -> str:
        return process_tag_of(self.site.state, self.operation)

    def environment(self, overrides: Mapping[str, str] = {}, *, leaves_sandbox: bool = False) -> dict[str, str]:
        """Give a command's variables. One that `leaves_sandbox` must not find programs that confined ones can write."""
        inherited = without_redirects(self.site.env) if leaves_sandbox else self._inherited()
        return unattended(inherited, {"PWD": self.cwd, **overrides, PROCESS_TAG: self.mark})

    def _inherited(self) -> Mapping[str, str]:
        """The launcher's variables. In a worktree, those that lead to the user's files lead to the worktree's own."""
        site, created = self.site, self.site.state.created
        if worktree := self.worktree:
            checkout, store = site.state.checkout_of(worktree), str(site.daemon_paths.store)
            sidecar = Sidecar.of(worktree.root)
            moved = relocate(without_redirects(site.env), checkout, worktree.root, worktree.venv, sidecar.python, store)
            return moved | {"GIT_CONFIG_GLOBAL": str(sidecar.global_config)}
        if created.has_worktrees and not site.confinement.is_on:  # a confined command cannot change branch
            return {"GIT_TRACE": str(site.git_trace), **site.env}
        return site.env

    async def end_processes(self) -> None:
        """Also those that left their process group."""
        await sweep(self.mark.__eq__)
