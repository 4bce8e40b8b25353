"""The interface that each kind of operation implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

from piewf_protocol.base import Json
from piewf_protocol.events import WorktreeLocation
from piewfd.operations.context import OperationContext, Pool

Request = TypeVar("Request")
Context = TypeVar("Context", bound=OperationContext)


class Handler(ABC, Generic[Request, Context]):
    """Carries out one operation. A subclass handles one kind, and names the request and the context that it needs.

    Its methods raise `WorkflowError` to fail the operation. One that is cancelled stays pending, and gets a new
    handler after a recovery. So a handler logs its progress, and reads `context.operation` to see where it was.
    """

    pool: ClassVar[Pool | None] = "commands"
    """Where it takes a slot. With None it starts at once, even beside an open question, and has no files recorded."""
    may_run_remotely: ClassVar[bool] = False
    logs_start: ClassVar[bool] = False
    """Whether `run` logs a start event of its own. If not, `operation.started` is on disk before it is called."""
    is_primitive: ClassVar[bool] = False
    """Whether scripts get a global for it, `kind(subject, options)`. A call of another shape is written by hand."""

    def __init__(self, subject: str, options: dict[str, Json], context: Context) -> None:
        self.request = self.parse(subject, options)
        self.context = context

    @classmethod
    def variant(cls, options: dict[str, Json]) -> "type[Handler[Any, Any]]":
        """Return the handler for a call. A kind's name is part of stored identities, so two handlers may share one."""
        return cls

    @classmethod
    @abstractmethod
    def parse(cls, subject: str, options: dict[str, Json]) -> Request:
        """Validate a call as it was written, and return its typed request."""

    async def start(self) -> None:
        """Do what must not wait for a slot. This is called once, before the operation queues."""

    def check_remote(self) -> None:
        """Refuse a request that a remote worker could not carry out."""

    @abstractmethod
    async def run(self) -> Json:
        """Do the work, and return its value. This is called again after a wait for budget, a provider or disk space."""

    async def simulate(self) -> Json:
        """Return a likely value without doing the work, for a dry run."""
        return self.placeholder(None)

    @classmethod
    def placeholder(cls, worktree: WorktreeLocation | None) -> Json:
        """Return a likely value without any context, so that the plan of a retry can look past the operation."""
        return None


Handlers = Mapping[str, type[Handler[Any, Any]]]
"""The handler for each kind of operation."""
