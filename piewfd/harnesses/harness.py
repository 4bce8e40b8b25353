"""The interface that each harness implements. A harness is a coding agent, such as Pi, that runs agents' sessions."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from piewf_protocol.agents import SPAWN_TOOL, Answered, Failed, SessionEvent, SessionReply, SessionRequest
from piewf_protocol.base import Json
from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.events import Payload
from piewf_protocol.locations import Environment
from piewf_protocol.terminal import Open
from piewfd.harnesses.catalog import Catalog
from piewfd.harnesses.options import AgentOptions
from piewfd.harnesses.preparation.resolver import AgentConfigResolver
from piewfd.harnesses.preparation.resources import AgentResources
from piewfd.model.operation import Holdup, Operation

Capability = Literal["outputSchema", "children", "handles", "attach", "budgets", "sandbox", "tool hooks"]
"""A feature that not every harness has. For `budgets`, its sessions must send a `Gate` before each further request."""

PauseTimeout = Callable[[float], AbstractContextManager[None]]
"""Stops an agent's timeout during a block, and gives back that many seconds from before it."""


class SessionLost(Exception):
    """The session's process is gone, and the session can be resumed in another."""

    def __init__(self, crashes: int = 0) -> None:
        self.crashes = crashes


class HookFailed(WorkflowError):
    """A setup hook threw or exceeded its limits. Another attempt would fail in the same way."""


def error_of(failed: Failed) -> WorkflowError:
    return (HookFailed if failed.hook else WorkflowError).of(failed.failure)


class Terminal(NamedTuple):
    """A client's terminal, in which a session is to be shown."""

    env: Environment
    socket_folder: Path
    run: Callable[[Open], Awaitable[None]]
    """Has the client start a program in it."""


@dataclass(frozen=True)
class SessionContext:
    """What a harness may need to know about an agent, beyond the request for its session."""

    resolver: AgentConfigResolver
    env: Environment = field(repr=False)
    """The run's present variables. After a resume they are newer than those of the resolver's catalog."""
    resources: AgentResources
    options: dict[str, Json]
    """The call's options as they were written."""
    operation: Operation
    ancestors: Sequence[Operation]
    run_name: str
    process_tag: str
    unpack: Callable[[Payload], Awaitable[bytes]]
    crashes: int
    """The count from this attempt's last `SessionLost`."""
    terminal: Terminal | None
    pause_timeout: PauseTimeout | None = None


class AgentSession(Protocol):
    """An open session. Only one task may receive from it."""

    has_setup: bool
    """Whether its first event is `SetUp` or `Failed`. The wait for that does not count towards `timeoutMs`."""

    @property
    def outcome(self) -> Answered | Failed | None:
        """The session's last event, whether or not it has been received. It can be read after the session is closed."""

    async def receive(self) -> SessionEvent:
        """Return the next event."""

    def send(self, reply: SessionReply) -> None:
        """Send a reply. This does nothing once the session has ended."""


class Harness(ABC):
    """Runs agents' sessions. A method that is not abstract is needed only for the capability that it names."""

    name: str
    capabilities: frozenset[Capability]

    @abstractmethod
    def catalog(self, cwd: str, env: Environment, trusted: bool | None, extensions: Sequence[str] = ()) -> Catalog:
        """Return what the harness offers in a folder. `AgentConfigResolver` resolves agents' options against that."""

    @abstractmethod
    def open(self, request: SessionRequest, context: SessionContext) -> AbstractAsyncContextManager[AgentSession]:
        """Open or resume a session, or raise `SessionLost`. After the block, nothing writes the session file."""

    @abstractmethod
    async def end_leftovers(self) -> None:
        """End the processes that a killed daemon left, so that they cannot write to sessions that are resumed."""

    def holdups(self, run_id: str) -> list[Holdup]:
        """List the run's work that blocks a shared process, or is held up in one."""
        return []

    async def last_entry(self, session_file: Path) -> str | None:
        """For `handles`: sync a session file to disk, and return the ID of the entry that a later turn continues."""
        raise NotImplementedError

    async def copy_session(self, session_file: Path, entry: str, fork_of: str | None) -> bytes | None:
        """For `handles`: return a session file's content as far as that entry, or None if it has no such entry.

        If the copy is for a fork, `fork_of` is the title of the turn that ended there.
        """
        raise NotImplementedError

    async def close_terminal(self, process_tag: str) -> None:
        """For `attach`: end any terminal's process that has the agent's session, even one from an earlier daemon."""
        raise NotImplementedError

    async def viewer(self, resources: AgentResources, cwd: str, env: Environment, title: str, *, trusted: bool) -> Open:
        """For `attach`: return the command that shows a copy of a session, and can read files but change none."""
        raise NotImplementedError

    def require(self, capability: Capability) -> None:
        """Raise CONFIG_ERROR if the harness lacks the capability."""
        if capability not in self.capabilities:
            raise WorkflowError(Code.CONFIG_ERROR, f"The harness {self.name} does not support {capability}.")

    def require_for(self, options: AgentOptions) -> None:
        """Require the capabilities that a call's options ask for."""
        if options.schema is not None:
            self.require("outputSchema")
        if SPAWN_TOOL in options.tools:
            self.require("children")
