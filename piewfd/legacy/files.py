"""Reads a legacy run's JSON files, of which only `state.json` is required. Every function here blocks."""

import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import psutil

from piewf_protocol.base import Json, Message
from piewf_protocol.budget import Accounting, Budget
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.states import OperationStatus, RunStatus
from piewfd.store.layout import LOG

_STATE, _JOURNAL = "state.json", "journal.json"
_PID_SLACK_MS = 2000  # A process's start time is known only to the second.

Shape = TypeVar("Shape", bound=Message)


class Problem(Message, frozen=True):
    code: str
    message: str = ""
    failed_at: str | None = None


class Attempt(Message, frozen=True):
    session: dict[str, Json] = {}
    error: Problem | None = None


class Model(Message, frozen=True):
    provider: str
    model: str
    thinking: str | None = None


class Agent(Message, frozen=True):
    id: str
    state: OperationStatus
    name: str = "agent"
    label: str | None = None
    role: str | None = None
    model: Model | None = None
    parent_id: str | None = None
    structural_path: list[str] = []
    result_path: str | None = None
    attempts: int = 0
    attempt_details: list[Attempt] = []
    accounting: Accounting = Accounting()
    started_at: float | None = None
    duration_ms: float | None = None


class Retry(Message, frozen=True):
    completed_paths: list[str] = []
    incomplete_paths: list[str] = []


class LogEntry(Message, frozen=True):
    type: str
    message: str = ""


class Totals(Message, frozen=True):
    tokens: float = 0
    cost_usd: float = 0
    duration_ms: float = 0
    agent_launches: int = 0


class State(Message, frozen=True):
    """The content of `state.json`."""

    cwd: str
    state: RunStatus
    workflow_name: str = "workflow"
    session_id: str | None = None
    agents: list[Agent] = []
    parent_run_id: str | None = None
    retry: Retry = msgspec.field(default_factory=Retry)
    phase: str | None = None
    error: Problem | None = None
    failed_at: str | None = None
    budget: Budget | None = None
    budget_version: int | None = None
    usage: Totals | None = None
    events: list[LogEntry] = []


class _Snapshot(Message, frozen=True):
    args: Json = None


class _Journal(Message, frozen=True):
    completed: dict[str, Json] = {}


class _Times(Message, frozen=True):
    created_at: datetime | None = None
    updated_at: datetime | None = None


class _Lease(Message, frozen=True):
    pid: int = 0
    started_at: float = 0


class LegacyRun(NamedTuple):
    """What a legacy run's files hold."""

    directory: Path
    state: State
    args: Json
    created_at: int
    updated_at: int
    is_pi_open: bool
    """Whether the Pi that has its session is still running."""


def is_legacy(directory: Path) -> bool:
    with suppress(OSError):
        return not (directory / LOG).exists() and any((directory / name).exists() for name in (_STATE, _JOURNAL))
    return False


def read(directory: Path) -> LegacyRun:
    """Read a run, except for its journal. Raise RUN_DAMAGED if `state.json` cannot be read."""
    file = directory / _STATE
    try:
        state, written_at = _decode(file, State), int(file.stat().st_mtime * 1000)
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"{file}, which pi-extensible-workflows wrote, cannot be read: {cause}. Restore it from a backup."
        raise WorkflowError(Code.RUN_DAMAGED, message) from None
    times = _optional(directory / "summary.json", _Times)
    created_at, updated_at = (
        round(time.timestamp() * 1000) if time else written_at for time in (times.created_at, times.updated_at)
    )
    args = _optional(directory / "snapshot.json", _Snapshot).args
    return LegacyRun(directory, state, args, created_at, updated_at, _is_pi_open(directory))


def completed_paths(run: LegacyRun) -> list[str]:
    """List the completed operations. `read` does not, since the journal holds every result and is very large."""
    return list(_optional(run.directory / _JOURNAL, _Journal).completed)


def _is_pi_open(directory: Path) -> bool:
    lease = _optional(directory.parent / "owner.json", _Lease)
    with suppress(psutil.Error, ValueError, OverflowError):
        # A process that started after the lease was taken has only reused the owner's pid.
        return psutil.Process(lease.pid).create_time() * 1000 <= lease.started_at + _PID_SLACK_MS
    return False


def _optional(file: Path, shape: type[Shape]) -> Shape:
    with suppress(OSError, ValueError, RecursionError):
        return _decode(file, shape)
    return shape()


def _decode(file: Path, shape: type[Shape]) -> Shape:
    # JavaScript can write half of a surrogate pair, which only the standard library reads.
    text = json.dumps(json.loads(file.read_bytes()), ensure_ascii=False)
    return msgspec.json.decode(text.encode(errors="replace"), type=shape)
