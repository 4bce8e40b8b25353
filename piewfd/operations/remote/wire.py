"""What a daemon and a worker say to each other. Both are piewfd, and a change here needs a new `ACTIVITY`."""

from typing import Annotated

from msgspec import Meta

from piewf_protocol.base import Json, Message
from piewf_protocol.budget import Budget
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import (
    AgentFailedOver,
    Choices,
    OperationCompleted,
    OperationFailed,
    OperationRequested,
    Relayed,
    Sandbox,
    TranscriptPosition,
    Worktree,
)
from piewf_protocol.usage import Usage
from piewfd.model.progress import Attempt

ACTIVITY = "piewf.operation.2"
ENV_LIMIT = 1024 * 1024  # Temporal refuses an input of twice that

_Commit = Annotated[str, Meta(pattern=r"^[0-9a-f]{40,64}$")]  # git would take other text for an option
_Branch = Annotated[str, Meta(pattern=r"^[^\x00-\x20]+\Z")]
_Inside = Annotated[str, Meta(pattern=r"(?s)^(?!/|(.*/)?\.\.(/|\Z))[^\x00]+\Z")]  # a path that stays in the worktree
_Count = Annotated[int, Meta(ge=0, le=1024**3)]


class ProtocolError(Exception):
    """A worker has said what none of this version would."""


def not_remote(what: str, advice: str, *, is_launch: bool = True) -> WorkflowError:
    """Return the error for something that cannot be done on a remote worker."""
    otherwise = ", or run it on this machine, without `on`" if is_launch else ""
    return WorkflowError(Code.NOT_REMOTE, f"{what} does not work on a remote worker. {advice}{otherwise}.")


# Through Temporal


class ActivityInput(Message, frozen=True):
    """An activity's input. Its result is a `Failure`, if the worker could not even begin, or else null."""

    url: str
    run_id: str
    commit: _Commit
    """Holds the `TaskSpec`."""
    env: dict[str, str] = {}
    """A command's `env` option. It may hold secrets, which Temporal forgets in time and git might not."""


ActivityResult = Failure | None


class Heartbeat(Message, frozen=True):
    """Only the latest can be read, so each tells all that is in no parcel yet."""

    saved: _Count = 0
    """How many events the parcels hold."""
    events: list[Relayed] = []
    waits_for: str | None = None
    stdout: str = ""
    stderr: str = ""
    """Their ends, for people who watch a command."""


# Through git


class TranscriptChunk(Message, frozen=True):
    """The end of a transcript, in place of whatever it has from `offset` on."""

    name: Annotated[str, Meta(pattern=r"^transcripts/\d+-\d+\.jsonl$")]
    offset: _Count
    content: bytes


class TaskSpec(Message, frozen=True):
    """An operation, with as much of its run and its past as it takes to go on with it."""

    workflow: str
    language: str
    commit_message: str
    request: OperationRequested
    number: int
    subject: str
    options: dict[str, Json]
    choices: Choices
    sandbox: Sandbox
    worktree: Worktree
    budget: Budget
    usage: Usage
    starts: int
    attempts: list[Attempt]
    failover: AgentFailedOver | None
    after: TranscriptPosition | None
    transcript: TranscriptChunk | None
    branches: dict[str, str] = {}
    """The commit of each that lies in the history which is sent, by its ref."""


class ProgressBatch(Message, frozen=True):
    """What has happened since the last one. Its files and its transcripts agree, so work can go on from it."""

    files: _Commit
    events: list[Relayed]
    transcripts: list[TranscriptChunk]
    warnings: list[str]
    outcome: OperationCompleted | OperationFailed | None = None
    branches: dict[_Branch, _Commit] = {}
    """Those that the work has made or moved."""
    submodules: dict[_Inside, _Commit] = {}
    """The commits that it has made in submodules, by path."""
