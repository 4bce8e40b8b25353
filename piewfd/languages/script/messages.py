"""What the daemon and a script worker exchange: the limits at its start, and then one JSON message per line.

A worker serves requests one at a time and in order, so a response needs no ID: it answers the oldest request.
"""

from typing import Generic, TypeVar

from piewf_protocol.base import Dialect, Message
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import Code, Failure
from piewf_protocol.scope import OperationKind
from piewfd.engine.program import Fault, LiteralCall


class Limits(Message, frozen=True):
    """A script's limits. Time is CPU time, so a stopped process or a sleeping laptop does not fail a run."""

    cpu_seconds: float = 5.0
    """The CPU time allowed from receiving an outcome until the script has to wait again."""
    grace_seconds: float = 2.0
    """Extra time before the worker is killed, for a script that is stuck where it cannot be interrupted."""
    analysis_seconds: float = 60.0
    """The CPU time allowed for checking and rewriting the source."""
    heap_bytes: int = 128 * 1024 * 1024
    stack_bytes: int = 16 * 1024 * 1024
    """Enough for about 10,000 nested calls, as in Node, or 3,000 nested async calls."""
    workers: int = 4
    idle_seconds: float = 60.0
    """How long an idle worker is kept. The last worker is never stopped."""

    def out_of_time(self) -> Failure:
        return Failure(
            Code.WORKER_UNRESPONSIVE,
            f"The script computed for over {self.cpu_seconds:g} s without waiting for an operation. "
            "Look for an endless loop, or move heavy work into shell().",
            script_fault=True,
        )

    def out_of_memory(self) -> Failure:
        return Failure(
            Code.SCRIPT_ERROR,
            f"The script ran out of memory ({self.heap_bytes / 2**20:g} MB). "
            "Look for something that grows without end, or keep large data in files.",
        )


Body = TypeVar("Body")


class Header(Message, frozen=True):
    """The fields of a script's `meta` object."""

    name: str | None = None
    description: str | None = None
    when_to_use: str | None = None
    phases: list[str] = []


class Outline(Message, frozen=True):
    """What is known of a script before it runs."""

    kinds: frozenset[OperationKind]
    """Every kind of operation that it may ask for."""
    calls: list[LiteralCall]
    phases: list[str]
    problems: list[Failure]
    """Reasons to refuse it, each with its line."""
    warnings: list[Failure] = []
    """Calls that will fail if they are reached. The script is not refused, because it may catch the errors."""
    undefined_names: dict[str, int | None] = {}
    """The names that only an extension could supply, each with the line where it is first called, if it is."""
    dialect: Dialect | None = None
    """None if the script cannot be read."""
    header: Header = Header()
    """Only Claude Code's dialect has one."""


class BaseRequest(Message, frozen=True, tag=True):
    """A request from the daemon to a worker."""


class GetOutline(BaseRequest, frozen=True):
    """A request to analyse a script. The response is an `Outline`."""

    source: str
    dialect: Dialect | None = None
    lives_with_claude: bool = False


class GetHeader(BaseRequest, frozen=True):
    """A request to read a script's `meta`. The response is a `Header`."""

    source: str


class Start(BaseRequest, frozen=True):
    """A request to start a script, under the ID `program`. The response is an `Activation`."""

    program: int
    source: str
    args: str
    functions: list[str]
    dialect: Dialect = "pi"
    budget: BudgetSnapshot | None = None
    path: str = ""
    primitives: list[str] = []


class Activate(BaseRequest, frozen=True):
    """A request to deliver outcomes to a script. The response is the number delivered, then an `Activation`."""

    program: int
    resolutions: list[tuple[int, str | Fault, BudgetSnapshot | None]]
    """For each call: its number, its JSON value or failure, and the budget at that point."""


class Close(BaseRequest, frozen=True):
    """A request to discard a script's sandbox. It has no response."""

    program: int


Request = GetOutline | GetHeader | Start | Activate | Close


class Response(Message, Generic[Body], frozen=True, array_like=True):
    """One part of a response. A long activation is split, so that decoding it never blocks the daemon."""

    body: Body
    last: bool
