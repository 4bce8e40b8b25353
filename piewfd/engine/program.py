"""The interface between the engine and whatever decides a run's next operation.

A program is a deterministic machine that does no I/O. It is given one outcome at a time, and answers with commands:
the calls that it makes or cancels, markers for the log, and at last its result. The same outcomes in the same order
give the same commands, which is all that replay needs.
"""

from collections.abc import Awaitable, Callable, Sequence, Sized
from typing import NamedTuple, Protocol, TypeVar

from piewf_protocol.base import Json, Message
from piewf_protocol.budget import BudgetSnapshot
from piewf_protocol.errors import Code, Failure, WorkflowError
from piewf_protocol.events import CallPolicy, Marker, Turn
from piewf_protocol.scope import OperationKind, Scope

_LOSSES_TO_FAIL = 5

Result = TypeVar("Result")


class BaseCommand(Message, frozen=True, tag_field="type"):
    """One thing that a program asks of the engine."""


class Call(BaseCommand, frozen=True, tag="call"):
    """A request for an operation, as the user wrote it. The kind's handler validates `options`."""

    number: int
    """Counts a program's calls from 1."""
    scope: Scope
    kind: OperationKind
    subject: str
    """The prompt, the command or the name."""
    options: dict[str, Json]
    frame: int = 0
    """The number of the innermost frame that it is made in, or 0 at the top."""
    turn: Turn | None = None
    """Set if it is sent to a handle. The engine fills in `follows`."""
    forked_from: Turn | None = None
    """For a fork's first turn, the last that its parent had been sent."""
    item_hash: str = ""
    """Within an array's item, a hash of the item's first call, which identifies the item in place of its index."""
    policy: CallPolicy = CallPolicy()
    after: list[int] | None = None
    groups: list[list[int]] = []
    """What it depends on, as in `OperationRequested`. A program that cannot tell leaves that to its frames."""


class Racing(BaseCommand, frozen=True, tag="racing"):
    """Says whether the program now waits for the first of several outcomes, so that their timing decides its course."""

    is_racing: bool


class Cancel(BaseCommand, frozen=True, tag="cancel"):
    """Withdraws an open call. Its operation is stopped, and the program never gets its outcome."""

    number: int


class Entered(BaseCommand, frozen=True, tag="entered"):
    """Marks the start of a nested scope, such as a branch of `parallel`."""

    scope: Scope
    frame: int = 0
    """Counts a program's frames from 1. Two that are open at once may have equal scopes."""
    parent: int = 0


class Left(BaseCommand, frozen=True, tag="left"):
    """Marks the end of a nested scope."""

    scope: Scope
    failed: bool
    frame: int = 0


class Phase(BaseCommand, frozen=True, tag="phase"):
    """Marks the start of a phase, under which views group the operations that follow."""

    name: str


class Log(BaseCommand, frozen=True, tag="log"):
    """A line for the run's log."""

    message: str


class Nulled(BaseCommand, frozen=True, tag="nulled"):
    """Reports a failure that the script has seen only as `null`."""

    failure: Failure
    failed_at: str | None = None
    item: str | None = None


class Annotate(BaseCommand, frozen=True, tag="annotate"):
    """Has the engine log a language's own marker, unread. The marker's tables of payloads hold their values inline."""

    event: Marker


class Returned(BaseCommand, frozen=True, tag="returned"):
    """Ends the program with a value. Only background calls may still be open."""

    value: Json


class Threw(BaseCommand, frozen=True, tag="threw"):
    """Ends the program with a failure. Calls may still be open."""

    failure: Failure
    failed_at: str | None = None
    """The path of the operation that the failure came from, if any."""
    blamed: Scope | None = None
    """The scope whose last result made the program give up, if it can tell."""


ProgramResult = Returned | Threw
MarkerCommand = Entered | Left | Phase | Log | Nulled | Annotate
ProgramCommand = Call | Cancel | Racing | MarkerCommand | ProgramResult
Activation = list[ProgramCommand]
"""The commands that a program emits, in order, until it has to wait."""


class Value(Message, frozen=True):
    """The outcome of an operation that completed."""

    json: bytes
    """UTF-8 JSON, as it is stored, so that a live run and its replay see the same bytes."""


class Fault(Message, frozen=True):
    """The outcome of an operation that failed."""

    failure: Failure
    path: str


Outcome = Value | Fault


class Resolution(NamedTuple):
    """An outcome, addressed to the call that waits for it."""

    call: int
    outcome: Outcome
    budget: BudgetSnapshot | None = None


class Program(Protocol):
    """A script, a graph or a function's body, as it runs."""

    async def start(self) -> Activation:
        """Run from the top until the first wait."""

    async def activate(self, resolutions: Sequence[Resolution]) -> tuple[int, Activation]:
        """Deliver outcomes one by one, each once the program waits. Return how many it took, and its commands.

        It takes the first, and may stop before any other. It always stops at a call that is not open, and at its end.
        """

    def has_commands(self) -> bool:
        """Tell whether it has emitted commands with no outcome to cause them. `activate([])` then returns those."""
        return False


class ProgramLost(Exception):
    """The process that runs a program died through no fault of the program. Open it again, and replay it."""


async def retry_on_loss(run: Callable[[], Awaitable[Result]], operations: Sized) -> Result:
    """Call `run` again whenever its program is lost, unless that keeps happening with no new `operations` between."""
    losses, progress = 0, 0
    while losses < _LOSSES_TO_FAIL:
        try:
            return await run()
        except ProgramLost:
            losses = losses + 1 if len(operations) == progress else 1
            progress = len(operations)
    message = f"The process that runs the script died {losses} times at the same point. Check free memory."
    raise WorkflowError(Code.WORKER_UNRESPONSIVE, message)


class LiteralCall(Message, frozen=True):
    """A call as far as its source shows it, so that a mistake in it is found before anything is paid for."""

    kind: OperationKind
    line: int
    options: dict[str, Json]
    """The options whose values are literal, and that nothing computed can override."""
    complete: bool
    """Whether those are all the options that the call has."""
    tools: list[str] = []
    """The literal selectors in a `tools` list that is partly computed, and so is not among `options`."""
    computed: list[str] = []
    """The names of the options whose values are not literal."""

    @property
    def names_queue(self) -> bool:
        return self.options.get("on") is not None or "on" in self.computed
