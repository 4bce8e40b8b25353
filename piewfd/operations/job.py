"""What an operation is given to work with."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

from piewf_protocol.base import Json
from piewf_protocol.events import RunWarned
from piewfd.store.journal import Journal
from piewfd.system.processes import MARK, sweep
from piewfd.views.state import Operation, State


class Admission(Protocol):
    """The run's say in when work may go ahead."""

    def slot(self, operation: Operation) -> AbstractAsyncContextManager[None]:
        """Wait for the operation's turn, and hold it for the block. Turns come in the order of asking."""


@dataclass(frozen=True)
class Site:
    """What all the operations of one run share."""

    state: State
    journal: Journal
    admission: Admission
    env: Mapping[str, str] = field(repr=False)
    """The launcher's."""

    def warn(self, message: str) -> None:
        if message not in self.state.warnings:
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
    def cwd(self) -> str:
        state, worktree = self.site.state, self.operation.worktree
        return state.created.cwd if worktree is None else state.worktrees[worktree].created.cwd

    @property
    def mark(self) -> str:
        return mark_of(self.site.state, self.operation)

    def environment(self, overrides: Mapping[str, str] = {}) -> dict[str, str]:
        return {**self.site.env, "PWD": self.cwd, **overrides, MARK: self.mark}

    async def end_processes(self) -> None:
        """Also those that left their process group."""
        await sweep(self.mark.__eq__)


def mark_of(run: State, operation: Operation) -> str:
    return f"{run.run_id}/{operation.request.kind}-{operation.number}"


async def end_unfinished_processes(run: State) -> None:
    """What a finished operation left running, such as a server for later ones to test, is spared."""
    if marks := {mark_of(run, operation) for operation in run.unsettled.values() if operation.starts}:
        await sweep(marks.__contains__)


async def end_all_processes(run: State) -> None:
    await sweep(lambda mark: mark.startswith(f"{run.run_id}/"))
