"""What an operation can see and do. The daemon and a remote worker each implement it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from pathlib import Path
from typing import Literal, Protocol, TypeVar

import msgspec

from piewf_protocol.agents import InWorktree, ToolUse
from piewf_protocol.budget import Dimension
from piewf_protocol.events import Event, Payload, RunConfig, Worktree
from piewfd.harnesses.harness import Harness
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.model.operation import Operation
from piewfd.operations.agent.access import ModelAccess, Route
from piewfd.operations.agent.children import ChildAgents
from piewfd.operations.agent.terminal.requests import AttachRequests
from piewfd.sandbox.confinement import SandboxPolicy
from piewfd.system.capture import Output
from piewfd.system.processes import sweep

Value = TypeVar("Value")

Pool = Literal["agents", "commands"]
"""Which of the concurrency ceilings an operation counts against."""


class OverBudget(Exception):
    """The budget forbids more model requests. The operation stays pending, and the program never sees this."""

    def __init__(self, dimensions: list[Dimension]) -> None:
        self.dimensions = dimensions


class Interrupted(Exception):
    """The run cannot go on until a person resumes it. Its operations stay pending."""


class ToolHooks(Protocol):
    """Lets a program inspect and refuse its agents' tool calls."""

    async def check(self, context: "OperationContext", use: ToolUse) -> str | None:
        """Return the reason to refuse the tool call or its result, or None to allow it."""


class OperationContext(ABC):
    """One operation's view of its run. The defaults suit an operation that has no parent, child or worktree."""

    operation: Operation
    run_id: str
    run_name: str
    launch_folder: str
    directory: Path
    """The folder that transcripts' names are relative to."""
    harness: Harness
    attach_requests: AttachRequests
    tool_hooks: ToolHooks | None = None
    stall_ms: int | None = None
    """How long the run may be silent before it fails, if it has such a limit."""

    # Where it runs. A resume can change these, so handlers do not keep them.

    @property
    def config(self) -> RunConfig:
        return self.resolver.config

    @property
    @abstractmethod
    def resolver(self) -> AgentConfigResolver: ...

    @property
    @abstractmethod
    def sandbox(self) -> SandboxPolicy: ...

    @property
    def env(self) -> Mapping[str, str]:
        """The launcher's variables, or on a worker its own."""
        return self.resolver.catalog.env

    @abstractmethod
    def inherited_env(self) -> Mapping[str, str]:
        """Return the variables that its processes inherit: `env`, adapted to the folder that they work in."""

    @property
    def worktree(self) -> Worktree | None:
        return None

    @property
    def worktree_paths(self) -> InWorktree | None:
        """Its worktree's root and the folders that this stands in for, to keep an agent's edits out of those."""
        return None

    @property
    def cwd(self) -> str:
        return self.worktree.cwd if self.worktree else self.launch_folder

    @property
    @abstractmethod
    def process_tag(self) -> str:
        """The value that marks the operation's processes, so that they can be found and ended."""

    async def end_processes(self) -> None:
        """End all its processes, including those that left their process group."""
        await sweep(self.process_tag.__eq__)

    # The log

    @property
    def path(self) -> str:
        return self.operation.path

    @abstractmethod
    def emit(self, event: Event) -> None:
        """Log an event. `operation` reflects it at once, and the disk after `flush`."""

    @abstractmethod
    async def flush(self) -> None:
        """Wait until the logged events are stored. Call it before any effect that a recovery has to know about."""

    @abstractmethod
    def pack(self, value: object, *, repeats: bool = False) -> Payload:
        """Wrap a value for an event. One that often `repeats` is stored once, even if it is small."""

    @abstractmethod
    async def unpack(self, payload: Payload) -> bytes:
        """Return the JSON of a logged value."""

    async def read(self, payload: Payload, kind: type[Value]) -> Value:
        return msgspec.json.decode(await self.unpack(payload), type=kind)

    @abstractmethod
    async def store_file(self, name: str, content: bytes) -> None:
        """Write a file in `directory` that an event is about to name."""

    def sync_with_next_event(self, name: str) -> None:  # noqa: B027 - only the daemon's log vouches for files
        """Have a file in `directory` synced to disk before the next event is."""

    @abstractmethod
    def warn(self, message: str) -> None:
        """Add a warning to the run, once, with secrets redacted."""

    @abstractmethod
    def show_output(self, output: Output | None) -> None:
        """Let people watch a command's output as it grows, or with None stop that."""

    # Limits and cancellation

    @abstractmethod
    def slot(self, pool: Pool) -> AbstractAsyncContextManager[None]:
        """Wait for the operation's turn under the concurrency ceilings, and hold it during the block."""

    @abstractmethod
    def model_access(self, routes: tuple[Route, ...]) -> ModelAccess:
        """Return the governor's gate for an agent that holds its slot and may use these models."""

    @property
    @abstractmethod
    def has_budget(self) -> bool: ...

    @abstractmethod
    def check_budget(self, *, launch: bool) -> list[str]:
        """Raise `OverBudget`, or return the notes that an agent should have been given by now."""

    @abstractmethod
    async def wait_for_budget(self) -> None:
        """Wait until an agent that the budget has paused may try again."""

    def shielded(self) -> AbstractContextManager[None]:
        """Let the block finish even if the run is stopped, so that a result which is paid for is kept."""
        return nullcontext()

    def until_restarted(self) -> AbstractContextManager[None]:
        """Cancel the block if a person restarts the operation."""
        return nullcontext()

    # Related operations

    @property
    def children(self) -> ChildAgents:
        return ChildAgents()

    @property
    def ancestors(self) -> Sequence[Operation]:
        """The operations that it is nested in, its parent first."""
        return ()

    @property
    def parent_agent(self) -> Operation | None:
        return next((each for each in self.ancestors[:1] if each.is_agent), None)

    def find(self, path: str | None) -> Operation | None:
        """Return another operation of the run, such as an earlier turn of a handle."""
        return None

    def directory_of(self, run_id: str) -> Path | None:
        """Return the `directory` of this run or of one that it builds on, unless that cannot be read."""
        return self.directory if run_id == self.run_id else None

    def is_transcript_in_use(self, name: str) -> bool:
        """Tell whether an unfinished turn of a handle is writing that transcript."""
        return False

    @abstractmethod
    def relocation_notes(self) -> list[str]:
        """Return what to tell an agent whose conversation began in another folder."""

    async def before_tools(self) -> None:  # noqa: B027 - on a worker, each operation has a checkout of its own
        """Get ready to tell the files of an agent's next tool calls from those of other operations."""

    async def save_files(self) -> None:  # noqa: B027 - a worker saves them by itself
        """Snapshot the operation's files, so that a power cut goes back no further."""
