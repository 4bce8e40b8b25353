"""The messages between a daemon and a worker. Both are piewfd, and a change to one needs a new `ACTIVITY` name."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from piewf_protocol import events
from piewf_protocol.base import Json, Message
from piewf_protocol.budget import Budget, Usage
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import OperationCompleted, OperationFailed, Relayed
from piewfd.model.progress import Attempt

ACTIVITY = "piewf.operation.2"
ENV_LIMIT = 1024 * 1024  # Temporal refuses an input of twice that

_Commit = Annotated[str, Meta(pattern=r"^[0-9a-f]{40,64}$")]  # Git could read any other text as an option.
_Branch = Annotated[str, Meta(pattern=r"^[^\x00-\x20]+\Z")]
_RelativePath = Annotated[str, Meta(pattern=r"(?s)^(?!/|(.*/)?\.\.(/|\Z))[^\x00]+\Z")]  # it cannot leave the worktree
_Count = Annotated[int, Meta(ge=0, le=1024**3)]


class ProtocolError(Exception):
    """A worker has sent something that this version of piewfd would not."""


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
    """The commit that holds the `TaskSpec`."""
    env: dict[str, str] = {}
    """A command's `env` option. It may hold secrets, which Temporal forgets in time and git might not."""


ActivityResult = Failure | None


class Heartbeat(Message, frozen=True):
    """A worker's live progress. Only the latest can be read, so each repeats the events that are in no batch yet."""

    saved: _Count = 0
    """How many events the pushed batches hold."""
    events: list[Relayed] = []
    waits_for: str | None = None
    stdout: str = ""
    stderr: str = ""
    """`stdout` and `stderr` are the last of a command's output, for people who watch it."""
    left_out: _Count = 0
    """How many bytes came before those. It shows that a command is at work even if the end looks the same."""


# Through git


class TranscriptChunk(Message, frozen=True):
    """The end of a transcript, which replaces whatever the file has from `offset` on."""

    name: Annotated[str, Meta(pattern=r"^transcripts/\d+-\d+\.jsonl$")]
    offset: _Count
    content: bytes


class TaskSpec(Message, frozen=True):
    """An operation for a worker, with what it needs to know of the run and of earlier attempts."""

    workflow: str
    language: str
    commit_message: str
    request: events.OperationRequested
    number: int
    subject: str
    options: dict[str, Json]
    choices: events.Choices
    sandbox: events.Sandbox
    worktree: events.Worktree
    budget: Budget
    usage: Usage
    starts: int
    attempts: list[Attempt]
    failover: events.AgentFailedOver | None
    after: events.TranscriptPosition | None
    transcript: TranscriptChunk | None
    branches: dict[str, str] = {}
    """The commit of each branch that lies in the history which is sent, by ref."""
    stall_ms: int | None = None


class ProgressBatch(Message, frozen=True):
    """A worker's progress since its last batch. Its files and transcripts agree, so work can resume from it."""

    files: _Commit
    events: list[Relayed]
    transcripts: list[TranscriptChunk]
    warnings: list[str]
    outcome: OperationCompleted | OperationFailed | None = None
    branches: dict[_Branch, _Commit] = {}
    """The branches that the operation has created or moved."""
    submodules: dict[_RelativePath, _Commit] = {}
    """The commits that it has made in submodules, by path."""


# What the daemon learns from Temporal


class ActivityStatus(NamedTuple):
    """What Temporal knows of a remote attempt, in types that do not need its library."""

    state: Literal["unknown", "queued", "taken", "over", "lost", "unclaimed"]
    """`unknown` means that it was never started, or ended so long ago that the server has forgotten it."""
    worker: str | None = None
    heartbeat: Heartbeat = Heartbeat()
    failure: Failure | None = None

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "taken")


class Unreachable(Exception):
    """The Temporal server does not answer, or refuses the connection."""

    def __str__(self) -> str:
        """Extract the cause from the layers of Rust debug output that the library wraps it in."""
        text = super().__str__()
        return (text.rsplit('"', 2)[1] if text.endswith(")") and text.count('"') > 1 else text)[:300]
